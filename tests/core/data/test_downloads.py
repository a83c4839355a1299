import hashlib
import os
import time
from http.server import SimpleHTTPRequestHandler
from pathlib import Path

import pytest

from project.core.data.downloads import download
from project.core.errors import InputError

from tests.helpers import serving

CONTENT = b"0123456789" * 100
SHA256 = hashlib.sha256(CONTENT).hexdigest()


@pytest.fixture(autouse=True)
def no_pause_between_tries(monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda seconds: None)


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
    assert [entry for entry in os.listdir("data/downloads") if not entry.endswith(".lock")] == []


def answer_first_with(monkeypatch, *faults):
    waiting, serve = list(faults), SimpleHTTPRequestHandler.do_GET
    monkeypatch.setattr(SimpleHTTPRequestHandler, "do_GET", lambda self: (waiting.pop(0) if waiting else serve)(self))


def test_a_dropped_connection_and_a_busy_server_are_tried_again(tmp_path, monkeypatch):
    Path("file").write_bytes(CONTENT)
    answer_first_with(monkeypatch, lambda handler: None, lambda handler: handler.send_error(503))
    with serving(tmp_path) as (url, _):
        file = download(f"{url}/file", SHA256, tmp_path / "data/file")
    assert file.read_bytes() == CONTENT and file.stat().st_mode == Path("file").stat().st_mode


def test_a_refusal_is_named_by_its_status(tmp_path, monkeypatch):
    answer_first_with(monkeypatch, *[lambda handler: handler.send_error(403)] * 3)
    with serving(tmp_path) as (url, _), pytest.raises(InputError, match="HTTP 403 Forbidden"):
        download(f"{url}/file", SHA256, tmp_path / "data/file")


def test_a_download_that_was_damaged_later_is_fetched_again_and_the_users_own_file_is_not(tmp_path):
    Path("file").write_bytes(CONTENT)
    Path("mine").write_bytes(b"mine")
    with serving(tmp_path) as (url, _):
        os.truncate(download(f"{url}/file", SHA256, tmp_path / "data/file"), 10)
        assert download(f"{url}/file", SHA256, tmp_path / "data/file").read_bytes() == CONTENT
        assert download(f"{url}/file", SHA256, tmp_path / "mine").read_bytes() == b"mine"
