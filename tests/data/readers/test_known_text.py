from pathlib import Path

import numpy as np
import pytest

from project.core.errors import InputError
from project.core.protocols import DataContext
from project.data.text import Text


def words(seed, size):
    return np.random.default_rng(seed).choice(np.frombuffer(b"abcdef \n", np.uint8), size).tobytes()


def scored(text, context, **settings):
    Path("other.txt").write_bytes(text)
    data = Text("other.txt", **settings)
    data.join_run(context)
    return np.uint8(data.info.vocabulary)[data.splits["test"]].tobytes()


def test_another_text_is_scored_whole_but_for_the_passage_that_was_trained_on():
    own, new = words(0, 10_000), words(1, 3000)
    Path("own.txt").write_bytes(own)
    data = Text("own.txt")
    context = DataContext(stored=data.info, weights_from=Path.cwd(), evaluating=True)
    data.store(Path.cwd())
    assert scored(own, context) == scored(own, context, split=(0, 0, 1)) == own[9500:]
    assert scored(new, context) == new and len(scored(new + own[64:100] + new, context)) == 6036
    grown = scored(own + new, context)
    assert (own[9000:] + new).endswith(grown) and len(grown) > 3900
    before = scored(new + own, context)
    assert new.startswith(before) and len(before) > 2900
    with pytest.raises(InputError, match="has trained on all of"):
        scored(own[1001:5000], context)
