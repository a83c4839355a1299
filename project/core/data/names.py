"""The names that people give to splits, and lists of names that are short enough to print."""

import re
from collections.abc import Sequence

SPLITS = {
    **dict.fromkeys(["train", "training", "trn"], "train"),
    **dict.fromkeys(["val", "valid", "validate", "validation", "dev", "eval", "evaluation"], "val"),
    **dict.fromkeys(["test", "testing", "tst"], "test"),
}


def split_of(name: str) -> str | None:
    """The split that a word of the name stands for, as in `Training`, `seg_test`, `valset` or `train2017`."""
    words = [re.sub("(set|data|dataset|images)$", "", word) for word in re.findall("[a-z]+", name.lower())]
    found = {SPLITS[word] for word in words if word in SPLITS}
    return found.pop() if len(found) == 1 else None


def listed(names: Sequence[object], most: int = 12) -> str:
    shown = names if len(names) <= most else [*names[: most - 2], "...", names[-1]]
    return ", ".join(str(name) if len(str(name)) <= 60 else f"...{str(name)[-57:]}" for name in shown)


def skipped_note(names: Sequence[object]) -> list[str]:
    """The note on what was found and not used, if there is any."""
    return [f"skipped ({len(names):,}): {listed(names, 6)}"] if names else []
