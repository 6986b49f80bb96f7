"""Read the machine into facts, with no judgement."""
