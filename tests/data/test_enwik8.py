import hashlib
import zipfile
from pathlib import Path

import numpy as np
import pytest

import project
from project.data.enwik8 import Enwik8

from tests.helpers import serving, small

RAW = bytes(np.random.default_rng(0).choice([9, 10, 13, 65, 200, 240], 2000).tolist())


@pytest.fixture
def archive():
    with zipfile.ZipFile("enwik8.zip", "w") as file:
        file.writestr("enwik8", RAW)
    return Path("enwik8.zip")


def prepare(content):
    Path("prepared").mkdir()
    for name, part in {"train": content[:1800], "val": content[1800:1900], "test": content[1900:]}.items():
        Path(f"prepared/enwik8.{name}").write_bytes(part)
    return "prepared"


def test_the_zip_the_raw_file_and_a_prepared_folder_are_the_same_untouched_bytes(archive):
    Path("enwik8").write_bytes(RAW)
    for path in (archive, "enwik8", prepare(RAW)):
        data = Enwik8(path)
        assert data.info == Enwik8("enwik8").info and list(data.info.sizes.values()) == [1800, 100, 100]
        assert bytes(data.info.vocabulary[token] for token in data.splits["val"]) == RAW[1800:1900]


def test_files_that_are_mapped_already_give_bits_a_byte_but_no_text(files, refused):
    ids = np.unique(list(RAW), return_inverse=True)[1].astype(np.uint8).tobytes()
    run = project.fit("enwik8", small("enwik8", files) | {"data.path": prepare(ids)})
    assert "val/bpb" in run.summary["final"]
    assert "which bytes" in refused("generate", run.path)


@pytest.mark.slow
def test_it_is_downloaded_and_without_a_server_says_what_to_put_where(archive, monkeypatch, tmp_path, refused):
    monkeypatch.setattr(Enwik8, "SHA256", hashlib.sha256(archive.read_bytes()).hexdigest())
    with serving(tmp_path) as (url, _):
        monkeypatch.setattr(Enwik8, "URL", f"{url}/enwik8.zip")
        assert Enwik8().info.inputs == 6
    Path("data/downloads/enwik8.zip").unlink()
    assert f"put it at {tmp_path}/data/enwik8.zip" in refused("fit", "--config", "enwik8")


def test_the_head_of_the_corpus_comes_with_a_notice(sample, capsys):
    assert Enwik8(sample("enwik8_head.bin")).info.inputs == 195
    assert "not the whole corpus" in capsys.readouterr().err
