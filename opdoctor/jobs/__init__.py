"""Reads the files that describe a job."""
