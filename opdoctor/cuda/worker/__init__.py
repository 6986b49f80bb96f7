"""Calls the NVIDIA driver, in a worker."""
