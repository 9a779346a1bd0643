"""Reads a kernel's Python source, evaluates what is known at compile time, and builds the IR."""
