"""`predict` and `export`."""
