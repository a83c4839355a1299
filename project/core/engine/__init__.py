"""From settings to a Trainer, and from there to fit, resume and evaluate. Start at `fitting.py`."""
