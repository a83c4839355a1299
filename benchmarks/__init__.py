"""Each module's `rows()` measures some rows of the speed table: both sides in one run, in turns, on the same work."""
