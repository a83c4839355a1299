import hashlib
import os
from pathlib import Path

import pytest

from project.data.downloads import download
from project.data.storage import cached
from project.errors import InputError

from tests.helpers import serving

CONTENT = b"0123456789" * 100
SHA256 = hashlib.sha256(CONTENT).hexdigest()


def test_a_file_is_downloaded_once(tmp_path):
    Path("file").write_bytes(CONTENT)
    with serving(tmp_path) as (url, asked):
        for _ in range(2):
            assert download(f"{url}/file", SHA256, tmp_path / "data/file").read_bytes() == CONTENT
    assert asked == ["/file"]


@pytest.mark.parametrize(("name", "cut_short"), [("file", True), ("other", False), ("missing", False)])
def test_a_bad_download_leaves_nothing_and_says_where_the_file_goes(name, cut_short, tmp_path):
    Path("file").write_bytes(CONTENT)
    Path("other").write_bytes(b"other")
    with serving(tmp_path, cut_short) as (url, _), pytest.raises(InputError, match="put it at .*data/file"):
        download(f"{url}/{name}", SHA256, tmp_path / "data/file")
    assert [entry for entry in os.listdir("data") if not entry.endswith(".lock")] == []


def test_a_cache_that_was_not_finished_is_built_again(tmp_path):
    with pytest.raises(ZeroDivisionError):
        cached(tmp_path, "key", lambda folder: (folder / "half").write_text("x") / 0)
    assert os.listdir(cached(tmp_path, "key", lambda folder: (folder / "whole").touch())) == ["whole"]
    assert os.listdir(cached(tmp_path, "key", lambda folder: 1 / 0)) == ["whole"]
