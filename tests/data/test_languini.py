import math
import random
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch

import project
from project.data.languini import Languini, LanguiniTape

from tests.helpers import flags, small
from tests.made_up import write_books


@pytest.mark.parametrize(
    ("split", "rows", "window"), [("train", 4, 16), ("train", 3, 32), ("test", 2, 16), ("java", 2, 16)]
)
def test_it_gives_upstreams_batches_in_any_order(split, rows, window, sample):
    expected = np.load(sample("languini/expected.npz"))
    x, y = (expected[f"{split}_{rows}_{window}_{part}"].astype(np.int64) for part in "xy")
    tape = LanguiniTape(sample("languini/books_16384"), split, rows, window)
    assert len(tape) == len(x)
    for step in random.Random(0).sample(range(len(x)), len(x)):
        assert tape[step][0].tolist() == x[step].tolist()
        assert tape[step + len(x)][1].tolist() == np.where(y[step] == 0, -100, y[step]).tolist()
        assert torch.equal(tape.take(step, slice(1, rows))[0], tape[step][0][1:])


def test_every_token_but_a_rows_first_is_a_target_once_and_no_book_stays_open(files):
    lengths = np.load(files / "file_list_train.npy")[:, 1].astype(int)
    for rows, window in [(1, 1), (3, 7), (4, 100), (13, 5)]:
        tape = LanguiniTape(files / "books_16384", "train", rows, window)
        assert sum(int((y != -100).sum()) for _, y in tape) == lengths.sum() + 10 - min(rows, 10)
    assert not [m for m in psutil.Process().memory_maps() if "books_16384" in m.path]


def test_validation_is_the_start_of_the_test_split(files):
    data = Languini(files / "books_16384", val_batches=2, seq_len=4, eval_batch_size=2)
    torch.testing.assert_close(
        *([tuple(batch) for batch in data.loader(split)][:n] for split, n in (("val", 99), ("test", 2)))
    )


@pytest.mark.slow
def test_without_the_vocabulary_it_reports_perplexity_and_says_what_is_missing(files, refused, cli):
    run = project.fit("languini", small("languini", files))
    assert run.summary["final"].keys() == {"val/loss", "val/perplexity"}
    data = Languini(files / "books_16384")
    assert not data.info.preprocessing and "books_16384.vocab" in data.notes[0]
    assert "which bytes" in refused("generate", run.path)
    assert cli("test", run.path, "--data.test_split", "java") != cli("test", run.path)


def test_a_missing_book_and_a_foreign_token_name_their_file(files, refused):
    book = write_books(Path("books")) / "files/train_3.npy"
    np.save(book, np.full_like(np.load(book), 16384))
    with pytest.raises(ValueError, match="train_3.npy has token 16384"):
        list(LanguiniTape(book.parents[1], "train", 2, 8))
    book.unlink()
    assert "train_3.npy is missing" in refused(
        "fit", "--config", "languini", *flags(small("languini", files) | {"data.path": "books/books_16384"})
    )


PIECES = ["<pad>", "<unk>", "<D>", *(f"<0x{byte:02X}>" for byte in range(256)), "bc", "ab", "▁a", *"abc▁é"]
PIECES += [f"▁{number}é" for number in range(16384 - len(PIECES))]


@pytest.mark.slow
def test_the_vocabulary_gives_the_metric_by_bytes_and_generate(files, cli):
    path = write_books(Path("books"))
    Path("books/books_16384.vocab").write_text("\n".join(PIECES) + "\n", "utf-8-sig", newline="\r\n")
    run = project.fit("languini", small("languini", files) | {"data.path": path})
    Path("books/books_16384.vocab").unlink()
    cli("test", run.path)
    rows = run.config["data"]["init_args"]["eval_batch_size"]
    targets = [token for _, y in LanguiniTape(path, "test", rows, 9) for token in y[y >= 0].tolist()]
    size = sum(1 if 3 <= token < 259 else len(PIECES[token].replace("▁", " ").encode()) for token in targets)
    metrics = run.summary["metrics"]
    expected = math.exp(metrics["test/loss"] * len(targets) / size)
    assert metrics["test/normalised_perplexity"] == pytest.approx(expected, rel=1e-5)
    assert "é" in cli("generate", run.path, "--prompt", "abc", "--length", 80, "--seed", 0)
    tokens = run.load().detokenizer.tokens("abc a ü")
    assert [PIECES[token] for token in tokens] == ["a", "bc", "▁a", "▁", "<0xC3>", "<0xBC>"]


@pytest.mark.parametrize(("content", "message"), [(b"a\nb\n", "lists 2 tokens"), (b"\n\xff", "not the .model")])
def test_another_vocabulary_is_refused(content, message, files):
    Path("other").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        Languini(files / "books_16384", vocabulary="other").load()


@pytest.mark.parametrize("max_batches", [None, 2])
def test_overlapping_windows_score_the_same_targets(max_batches, files):
    def targets(stride):
        tape = LanguiniTape(files / "books_16384", "test", 3, 8, max_batches, stride)
        return [row[row != -100].tolist() for row in torch.cat([y for _, y in tape], dim=1)]

    assert targets(3) == targets(None) == targets(1)
