"""List the recipes, each with the first line of its header."""

from ..settings.compose import recipes
from .arguments import Parser


def main(words: list[str]) -> None:
    Parser("recipes", __doc__).parse(words)
    for name, path in recipes().items():
        first = path.read_text(encoding="utf-8-sig", errors="replace").partition("\n")[0]
        print(f"{name:<19}", first[1:].strip() if first.startswith("#") else "")
