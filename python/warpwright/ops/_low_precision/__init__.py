"""Quantising to fp8 and fp4, and products of what that gives."""
