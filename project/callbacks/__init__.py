"""The plumbing of a fit, one concern a file. `engine/cycle.py` calls the parts in order; recipes never name them."""
