"""Imports a package and loads its binaries, in a worker."""
