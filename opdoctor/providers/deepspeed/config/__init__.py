"""Reads a DeepSpeed config, by itself or through Accelerate's."""
