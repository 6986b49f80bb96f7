"""What a job's config and size call for, and whether this machine has it."""
