"""Many runs: grids, searches and folds, and their comparison."""
