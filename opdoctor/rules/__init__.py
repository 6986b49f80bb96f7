"""Pure functions from facts and trials to findings."""
