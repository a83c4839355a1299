"""The plumbing of a fit, one concern a file. `trainer.py` attaches it, so recipes never name it."""
