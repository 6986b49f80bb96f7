"""Read the files in which users describe a job: DeepSpeed's, Accelerate's and pyproject.toml."""
