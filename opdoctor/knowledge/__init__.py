"""Typed access to the data in checks/."""
