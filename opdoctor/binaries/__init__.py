"""Reads ELF files, and loads none."""
