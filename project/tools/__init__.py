"""What is done with runs: predict, export, sweep, compare, bench and new."""
