"""What `tasks/base.py` brings along: exact weighting, the average, exact metrics and the optimizer's groups."""
