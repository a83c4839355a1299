"""As `tables`, on the two thirds of the tables that may guide the recipes' settings."""

from collections.abc import Iterator

from benchmarks.tables import rows_for


def rows() -> Iterator[str]:
    return rows_for(aside=False)
