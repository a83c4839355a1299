import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from project.core.data.storage import cached, files_under
from project.core.errors import InputError
from project.core.runs import terminal
from project.data.image_folder import ImageFolder
from project.data.text import Text


def test_a_cache_that_was_not_finished_is_built_again(tmp_path):
    with pytest.raises(ZeroDivisionError):
        cached(tmp_path, "key", lambda folder: (folder / "half").write_text("x") / 0)
    assert os.listdir(cached(tmp_path, "key", lambda folder: (folder / "whole").touch())) == ["whole"]
    assert os.listdir(cached(tmp_path, "key", lambda folder: 1 / 0)) == ["whole"]


def contents(data):
    parts = data.splits.values()
    return data.info, [
        (part if isinstance(part, np.ndarray) else part.gather(torch.arange(len(part)))[0]).tolist() for part in parts
    ]


@pytest.mark.parametrize(
    "damage",
    [
        lambda file: os.truncate(file, file.stat().st_size // 2),
        lambda file: file.write_bytes(bytes(file.stat().st_size)),
        Path.unlink,
    ],
    ids=["truncated", "zeroed", "lost"],
)
@pytest.mark.parametrize("kind", [Text, ImageFolder])
def test_any_damaged_file_of_a_cache_is_built_again(kind, damage, files):
    path = files / "corpus.txt" if kind is Text else shutil.make_archive("images", "zip", files / "images")
    expected = contents(kind(path=path))
    cache = [file for file in Path("data/cache").rglob("*") if file.is_file() and file.suffix != ".lock"]
    assert len(cache) >= 5
    for file in [file for file in cache if file.suffix != ".png" or file.stem == "00"]:
        damage(file)
        assert contents(kind(path=path)) == expected


def test_links_are_followed_but_not_in_circles():
    for folder in ("set/a", "elsewhere"):
        Path(folder).mkdir(parents=True)
        Path(folder, "file").touch()
    for link, target in {"a/self": ".", "a/up": "../..", "b": "../elsewhere", "gone": "nothing", "x": "x"}.items():
        Path("set", link).symlink_to(target)
    skipped = []
    assert files_under(Path("set"), skipped.append) == [Path("set/a/file"), Path("set/b/file")]
    assert [note.split()[0] for note in skipped] == ["a/self", "a/up", "gone", "x"]
    Path("elsewhere/back").symlink_to("../set")
    with pytest.raises(InputError, match="b/back form a loop"):
        files_under(Path("set"))


def test_every_phase_that_lasts_shows_its_progress_in_a_log(files, monkeypatch, capsys):
    monkeypatch.setattr(terminal, "LINE_SECONDS", 0)
    assert ImageFolder(path=shutil.make_archive("images", "zip", files / "images")).info
    assert Text(files / "corpus.txt").info
    printed = capsys.readouterr().err
    for phase in ("checking", "unpacking images.zip", "decoding", "measuring", "preparing the text"):
        assert f"{phase}: 100%" in printed
    assert "\r" not in printed and "\x1b" not in printed
