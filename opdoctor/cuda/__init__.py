"""NVIDIA's driver, toolkits and GPU architectures, with their rules and remedies."""
