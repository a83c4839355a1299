import pickle
import random

import numpy as np
import pytest
import torch

from project.core.data.loader import Loader, MicroBatches
from project.data.tape import Tape


def test_one_pass_scores_every_token_but_the_first_once_on_any_number_of_ranks():
    rng = random.Random(0)
    for _ in range(400):
        length, rows, window = rng.choice([2, 3, rng.randint(2, 400)]), rng.randint(1, 12), rng.randint(1, 20)
        tape, world, accumulation = Tape(np.arange(1, length + 1), rows, window), rng.randint(1, 5), rng.randint(1, 3)
        loaders = [list(Loader(MicroBatches(tape, rank, world, accumulation))) for rank in range(world)]
        assert {len(batches) for batches in loaders} == {len(tape) * accumulation}
        x, y = (
            torch.cat(part)
            for part in zip(*(batch for batches in loaders for batch in batches if batch.real), strict=True)
        )
        assert sorted(y[y != -100].tolist()) == list(range(2, length + 1))
        assert torch.equal(x, torch.where(y == -100, 0, y - 1))
        whole = torch.cat([targets for _, targets in tape], dim=1)  # each row goes on where it stopped
        assert whole[whole != -100].tolist() == list(range(2, length + 1))


def test_it_has_a_length_and_wraps_round():
    tape = Tape(np.arange(10, 21, dtype=np.uint8), batch_size=2, seq_len=3)
    assert len(tape) == len(list(tape)) == 2
    assert [part.tolist() for part in tape[3]] == [[[13, 14, 0], [18, 19, 0]], [[14, 15, -100], [19, 20, -100]]]
    assert all(part.dtype == torch.int64 and part.is_contiguous() for part in (*tape[0], *tape[1]))


def test_seeded_windows_are_a_pure_function_of_seed_and_step():
    tape = Tape(np.arange(20), 64, 4, seed=1)
    x, y = tape[7]
    assert torch.equal(x, tape[7][0]) and torch.equal(y, x + 1) and torch.equal(tape.take(7, slice(3, 9))[0], x[3:9])
    assert not torch.equal(x, tape[7 + len(tape)][0]) and not torch.equal(x, Tape(np.arange(20), 64, 4, seed=2)[7][0])
    assert {start for step in range(9) for start in tape[step][0][:, 0].tolist()} == set(range(16))


@pytest.mark.slow
def test_workers_under_spawn_get_a_map_and_not_a_copy():
    np.save("tokens.npy", np.arange(100_000, dtype=np.int32))
    tape = Tape(np.load("tokens.npy", mmap_mode="r")[1000:][5:], 4, 10_000)
    assert len(pickle.dumps(tape)) < 2000
    loader = Loader(MicroBatches(tape), num_workers=1, multiprocessing_context="spawn")
    torch.testing.assert_close([tuple(batch) for batch in loader], list(tape))


@pytest.mark.parametrize("tokens", [[1], np.zeros((3, 3), int), np.zeros(9)])
def test_what_is_no_row_of_tokens_is_refused(tokens):
    with pytest.raises(ValueError, match="a tape needs"):
        Tape(tokens, 1, 1)


@pytest.mark.slow
def test_overlapping_windows_score_each_token_once_and_with_its_context():
    rng = random.Random(0)
    for _ in range(300):
        length, rows, window = rng.randint(2, 200), rng.randint(1, 5), rng.randint(1, 20)
        tape = Tape(np.arange(1, length + 1), rows, window, stride=(stride := rng.randint(1, window)))
        whole = torch.cat([y for _, y in tape], dim=1)
        assert whole[whole != -100].tolist() == list(range(2, length + 1))
        for x, y in list(tape)[1:]:
            assert (y[:, : window - stride] == -100).all()
            for row, place in (y != -100).nonzero().tolist():
                assert x[row, : place + 1].tolist() == list(range(y[row, place] - place - 1, y[row, place]))
