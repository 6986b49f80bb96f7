"""Hooks into torch's builds, in a worker."""
