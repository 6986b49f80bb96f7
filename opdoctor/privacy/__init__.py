"""Finds secrets and private names in text. It goes by their shapes, so it can miss some."""
