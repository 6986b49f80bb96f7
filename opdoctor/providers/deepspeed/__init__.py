"""The ops of the installed DeepSpeed, and the jobs that use it."""
