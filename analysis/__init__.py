"""Pure functions from a dataset to frames and findings. Nothing here reads a file or draws."""
