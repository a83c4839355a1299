"""Messages name the command line's options. A caller in Python is told the arguments that take their place."""

import os
import re
from dataclasses import fields

from ..errors import COMMAND_LINE
from ..settings.compose import SECTIONS
from ..settings.sections import TopLevel

KEYS = {*SECTIONS, *(field.name for field in fields(TopLevel))}
ARGUMENTS = {"input": "source=", "inexact": "inexact=True", "run_dir": "run_dir"}
ARGUMENTS |= {name: f"{name}=" for name in ("checkpoint", "grid", "draws", "search", "folds", "parallel", "ignore")}
ARGUMENTS |= {name: f"{name}=" for name in ("metric", "table", "plot", "x", "seconds", "flops")}
OPTION = re.compile(
    r"""(?<![\w/-]) --(?P<key>[a-z_]+(?:\.\w+)*) (?![\w-])
        (?:\ (?: (?P<literal>-?\d+(?:\.\d+)?(?:e-?\d+)?|true|false|null|[A-Z])
               | (?P<word>[\w-]*\d[\w-]*|best|last|code|step) ) (?![\w-]))?""",
    re.VERBOSE,
)


def for_caller(message: str) -> str:
    return message if COMMAND_LINE in os.environ else OPTION.sub(as_argument, message)


def as_argument(option: re.Match[str]) -> str:
    key, literal, word = option["key"], option["literal"] or "", option["word"]
    value = f'"{word}"' if word else {"true": "True", "false": "False", "null": "None"}.get(literal, literal)
    if key in ARGUMENTS:
        return ARGUMENTS[key] + value
    if key.partition(".")[0] not in KEYS:
        return option[0]
    return f'overrides={{"{key}": {value}}}' if value else f'overrides["{key}"]'
