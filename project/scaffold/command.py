"""Write a project of your own into the folder NAME, with the package renamed to NAME."""

import shlex

from project.core.commands.arguments import Parser, as_path
from project.scaffold.create import create


def main(words: list[str]) -> None:
    parser = Parser("new", __doc__)
    parser.add_argument("name", type=as_path, metavar="NAME")
    parser.add_argument("--keep", nargs="+", action="extend", default=[], metavar="RECIPE", help="default: all of them")
    args = parser.parse(words)
    written = create(args.name, args.keep)
    print(
        f"wrote  {written.research:,} lines of research, {written.machinery:,} of machinery, "
        f"and a manual of {written.pages} pages"
    )
    print(f"next   cd {shlex.quote(str(args.name))} && make {'' if written.formatted else 'format '}run")
