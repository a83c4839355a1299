"""YAML, read and written by one set of rules, so that what is stored reads back the same."""

import re
from pathlib import Path
from typing import Any

import yaml

from ..errors import InputError

MAX_BYTES = 10_000_000  # of a file
MAX_ALIASED = 1_000_000  # characters that aliases add
MAX_DEPTH = 50
NULLS = ("null", "Null", "NULL", "~")


class Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """As in LightningCLI, `1e-3` is a number and a date is text. A key given twice is a mistake."""

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        if not hasattr(node, "own_keys"):  # a later call finds the keys that `<<` brought, which may repeat them
            own_keys = node.own_keys = set()  # type: ignore[attr-defined]
            for key, _ in node.value:
                if (key.tag, str(key.value)) in own_keys:
                    raise yaml.MarkedYAMLError(None, None, f"the key {key.value} is given twice", key.start_mark)
                own_keys.add((key.tag, str(key.value)))
        super().flatten_mapping(node)


class Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_str(self, data: str) -> yaml.ScalarNode:
        """Only double quotes keep every line break as it is."""
        data = str.__str__(data)  # the text of an enum's member
        if re.search("[\ud800-\udfff]", data):
            raise InputError(f"{data!a} is not valid Unicode, so no config can hold it; rename it")
        return self.represent_scalar("tag:yaml.org,2002:str", data, None if data.isprintable() else '"')


Dumper.add_representer(str, Dumper.represent_str)
Dumper.add_multi_representer(str, Dumper.represent_str)
Loader.add_constructor("tag:yaml.org,2002:timestamp", Loader.construct_yaml_str)
for rules in (Loader, Dumper):  # the dumper puts quotes around any text that would be read as a number
    rules.add_implicit_resolver(
        "tag:yaml.org,2002:float", re.compile(r"^[-+]?(\d[\d_]*\.?\d*|\.\d+)[eE][-+]?\d+$"), None
    )


def check_limits(text: str | bytes) -> None:
    """Measure a document as if its aliases were written out. It is not built, as a deep one overflows the C stack."""
    anchors: dict[str | None, tuple[int, int] | None] = {}  # size and depth; None while it is being read
    around: list[Any] = [[None, 0, 0]]  # the anchor, size and depth so far of each open collection
    aliased = 0
    for event in yaml.parse(text, Loader):
        problem, size, depth = None, 0, 0
        if isinstance(event, yaml.CollectionStartEvent):
            around.append([event.anchor, 1, 0])
            anchors[event.anchor] = None
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, size, inner = around.pop()
            size, depth = anchors[anchor] = size, inner + 1
        elif isinstance(event, yaml.ScalarEvent):
            size, depth = anchors[event.anchor] = len(event.value) + 1, 0
        elif isinstance(event, yaml.AliasEvent):
            measured = anchors.get(event.anchor, (0, 0))
            if measured:  # loading reports an unknown one
                size, depth = measured
                aliased += size
            else:
                problem = f"*{event.anchor} stands inside its own value; write out what is meant"
        around[-1][1:] = around[-1][1] + size, max(around[-1][2], depth)
        if aliased > MAX_ALIASED:
            problem = f"its aliases add more than {MAX_ALIASED:,} characters; use fewer"
        if len(around) - 1 + depth > MAX_DEPTH:
            problem = f"it is nested more than {MAX_DEPTH} levels deep; flatten it"
        if problem:
            raise OverLimit(problem=problem, problem_mark=event.start_mark)  # type: ignore[arg-type]


class OverLimit(yaml.MarkedYAMLError):
    """Well-formed YAML that is refused."""


def from_yaml(text: str | bytes) -> Any:
    check_limits(text)
    try:
        return yaml.load(text, Loader)
    except (ValueError, LookupError) as error:  # as for `!!int x`
        raise yaml.MarkedYAMLError(problem=f"a value does not fit its type ({error})") from error


def to_yaml(tree: Any) -> str:
    return yaml.dump(tree, Dumper=Dumper, sort_keys=False, allow_unicode=True)


def load_text(text: str) -> Any:
    """What a setting's text would be in YAML, or else the text itself. So `#3` is no comment, and `{name}` no mapping."""
    try:
        value = from_yaml(text)
    except OverLimit as error:
        raise InputError(f"the value {text[:40]} is refused: {error.problem}") from None
    except (yaml.YAMLError, UnicodeError):
        return text
    only_keys = isinstance(value, dict) and value and all(inner is None for inner in value.values())
    return text if value is None and text not in NULLS or only_keys and ":" not in text.rstrip(": ") else value


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is too large for a config, which may have {MAX_BYTES:,} bytes; give a YAML file")
        content = from_yaml(path.read_bytes())
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        begun = f" ({error.context} from line {error.context_mark.line + 1})" if error.context_mark else ""
        advice = (
            ""
            if isinstance(error, OverLimit)
            else "; check the indentation (plain spaces, no tabs or non-breaking ones), quotes and brackets"
        )
        raise InputError(f"{path}{line}: {error.problem}{begun}{advice}") from error
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not Unicode text; save it as UTF-8") from error
    if not isinstance(content, dict):
        raise InputError(f"{path} holds no settings; expected lines such as `trainer: {{max_steps: 100}}`")
    return content
