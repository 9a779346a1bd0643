"""What every layer stands on: errors, dtypes, files, the disk cache, GPUs and NVIDIA's tools."""
