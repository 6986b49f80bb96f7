"""Calls DeepSpeed, in a worker."""
