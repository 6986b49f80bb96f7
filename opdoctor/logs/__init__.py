"""Recognise causes in tool output."""
