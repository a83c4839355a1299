"""Exact resume: what may change, and the state that Lightning's checkpoint lacks."""
