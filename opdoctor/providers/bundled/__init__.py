"""The ops in csrc/."""
