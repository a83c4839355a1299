"""The names that people give to splits, and the note on what was skipped."""

import re
from collections.abc import Sequence

from ..errors import listed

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


def skipped_note(names: Sequence[object]) -> list[str]:
    """The note on what was found and not used, if there is any."""
    return [f"skipped ({len(names):,}): {listed(names, 6)}"] if names else []
