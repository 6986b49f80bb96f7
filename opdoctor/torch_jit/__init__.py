"""Tries the build of any torch extension: preflight, the canary and torch's cache."""
