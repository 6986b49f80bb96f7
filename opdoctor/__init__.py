"""Finds out whether PyTorch and DeepSpeed native ops work here, by building and running them."""

__version__ = "0.1.0"
