"""What is done with runs: predict, export, sweep, compare, check, tune, bench, submit and new."""
