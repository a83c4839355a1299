"""As `validate`, on the test data."""

from . import validate


def main(words: list[str]) -> None:
    validate.main(words, name="test", split="test")
