"""The ops of the installed DeepSpeed."""
