"""Format a report. Nothing here decides anything."""
