"""The ops that work along rows: norms, softmax, the gated MLP's middle, rotation and the loss."""
