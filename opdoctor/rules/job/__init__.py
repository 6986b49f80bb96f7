"""What a job needs, from its config and size, and whether this machine can give it."""
