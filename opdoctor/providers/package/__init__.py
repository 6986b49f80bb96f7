"""The binaries of the packages that --package names."""
