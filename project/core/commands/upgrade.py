"""Merge into this project what has changed in its template. Git does the merge, and your edits stay."""

from ..settings.compose import PACKAGE
from ..upgrading import upgrade
from .arguments import Parser


def main(words: list[str]) -> int:
    parser = Parser("upgrade", __doc__)
    text = "a checkout of the template, or its git URL. Its code is run, so give one that you trust"
    parser.add_argument("--from", dest="source", required=True, metavar="SOURCE", help=text)
    merge = upgrade(PACKAGE, parser.parse(words).source)
    if not merge.changed:
        print(f"nothing to upgrade: this project has all that template {merge.version} has for it")
        return 0
    print(f"merged    template {merge.version}, which changes {len(merge.changed)} of the project's files")
    for path in merge.left_deleted:
        print(f"skipped   {path}, which you have deleted")
    for path in merge.conflicts:
        print(f"conflict  {path}")
    if merge.conflicts:
        print("next      fix the conflicts, then `git add` and `git commit`; or undo it all with `git merge --abort`")
        return 1
    print("next      read what is new in CHANGELOG.md, and run `make test`, which also installs what is now needed")
    return 0
