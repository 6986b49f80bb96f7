"""Runs the bundled ops against a reference, in a worker."""
