"""Whole CUDA C++ programs, built against a stand-in for the CUDA runtime and run on the simulator.

The stand-in is runtime/cudart, whose reporter.h describes the line between it and this package.
"""
