"""From what was seen in a pasted log to findings."""
