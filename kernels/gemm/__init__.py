"""Matrix products, `D = A @ B.T`."""
