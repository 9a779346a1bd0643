"""Attention: a kernel for each target, and the parts that they share."""
