"""What `upgrade` runs in a newer template: `python -m PACKAGE.scaffold RECORD TARGET`.

RECORD is the project's template.json, in a copy of the project as it was last generated. Projects of every age call
this, so its arguments stay as they are. They call it in their own environment, so it imports as little as it can.
"""

import json
import sys
from pathlib import Path

from project.core.errors import InputError
from project.core.settings.compose import recipes
from project.scaffold.writing import files_in, origin, write_merged_part


def regenerate(record: Path, target: Path) -> None:
    then, now, old = json.loads(record.read_bytes()), origin(), record.parents[1]
    if then["committed"] and now["committed"] and now["committed"] < then["committed"]:
        raise InputError(f"template {now['version']} is older than this project's, {then['version']}; `git pull` it")
    selection = write_merged_part(target, then["name"], then["keep"], files_in(old, "**/*"))
    for recipe in selection.recipes:
        if recipe not in recipes():
            print(f"kept      the recipe {recipe} and its code, which the template no longer has")


if __name__ == "__main__":
    try:
        regenerate(*map(Path, sys.argv[1:]))
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
