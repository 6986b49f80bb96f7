"""Compile, load and run ops, and record how far each got."""
