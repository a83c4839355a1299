import math
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

import project
from project.core.batch import DataInfo
from project.core.protocols import DataContext
from project.data.readers import subwords
from project.data.text import Text
from project.tasks.detokenizer import Detokenizer

from tests.helpers import flags, small
from tests.tiny_models import tiny

WORDS = ["the", "cat", "café", "日本", "🙂", "<|endoftext|>", "", "a\n", "\n\n", "\t"]


def mixed(words=400):
    return " ".join(random.Random(0).choices(WORDS, k=words))


def sentencepiece(legacy):
    """Llama's kind of tokenizer, in its two forms. Both put a space before the text."""
    pieces = [*(f"<0x{byte:02X}>" for byte in range(256)), "▁", "c", "a", "t", "▁c", "▁ca", "▁cat"]
    merges = [("▁", "c"), ("▁c", "a"), ("▁ca", "t")]
    tokenizer = Tokenizer(models.BPE({piece: i for i, piece in enumerate(pieces)}, merges, byte_fallback=True))
    if legacy:
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    else:
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    return tokenizer


@pytest.mark.parametrize("kind", ["byte pairs", "sentencepiece", "legacy"])
def test_tokenising_in_passages_equals_tokenising_the_whole(kind, files, monkeypatch):
    monkeypatch.setattr(subwords, "PASSAGE", 20)
    byte_pairs = Tokenizer.from_file(str(tiny("gpt", files) / "tokenizer.json"))
    tokenizer = byte_pairs if kind == "byte pairs" else sentencepiece(kind == "legacy")
    content = mixed().encode()
    encoder = subwords.Subwords({"tokenizer": tokenizer.to_str(), "tokenizer_name": kind})
    parts = [tokens for tokens, _ in encoder.encode(content[i : i + 7] for i in range(0, len(content), 7))]
    assert len(parts) > 20 and np.concatenate(parts).tolist() == tokenizer.encode(mixed()).ids


def test_the_splits_spell_the_text_and_are_cut_where_the_bytes_are(files, capsys):
    Path("text.txt").write_text(text := "日本語 " * 101, encoding="utf-8")
    data, plain = Text("text.txt", tokenizer=str(tiny("gpt", files))), Text("text.txt")
    tokenizer = Tokenizer.from_file(str(tiny("gpt", files) / "tokenizer.json"))
    parts = {name: tokenizer.decode(tokens.tolist()) for name, tokens in data.splits.items()}
    assert "".join(parts.values()) == text and data.info.fingerprint != plain.info.fingerprint
    assert all(abs(len(parts[name].encode()) - size) < 3 for name, size in plain.info.sizes.items())
    assert "tokenising" in capsys.readouterr().err
    assert Text("text.txt", tokenizer=str(tiny("gpt", files))).info == data.info and not capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("eval_batch_size", [1, 7])
def test_bits_a_byte_are_the_summed_loss_over_the_bytes_scored(eval_batch_size, files, cli):
    Path("text.txt").write_text(mixed(), encoding="utf-8")
    shutil.copytree(tiny("gpt", files), "tokenizer")
    overrides = {"data.path": "text.txt", "data.tokenizer": "tokenizer", "data.eval_batch_size": eval_batch_size}
    trainer, task, data = project.build("text", small("text", files, run_dir="run") | overrides)
    trainer.fit(task, data)
    tokenizer, tokens = Tokenizer.from_file("tokenizer/tokenizer.json"), data.splits["val"].tolist()
    shutil.rmtree("tokenizer")

    run = project.Run("run")
    task = run.load("last")
    nats = sum(F.cross_entropy(task(x).transpose(1, 2), y, reduction="sum").item() for x, y in data.loader("val"))
    size = sum(len(tokenizer.id_to_token(token)) for token in tokens[1:])  # this notation has a character a byte
    assert size > len(tokens)
    assert run.summary["final"]["val/bpb"] == pytest.approx(nats / size / math.log(2), rel=1e-6)
    assert run.summary["final"]["val/normalised_perplexity"] == pytest.approx(math.exp(nats / size), rel=1e-5)
    assert "test/bpb" in cli("test", "run")
    assert cli("generate", "run", "--prompt", "Ünseen", "--length", 20).startswith("Ünseen")


def test_a_tokenizer_that_loses_text_and_a_folder_without_one_are_refused(files, refused):
    words = ["fit", "--config", "text", *flags(small("text", files)), "--data.tokenizer"]
    assert "does not keep the text" in refused(*words, tiny("bert", files))
    Path("bare").mkdir()
    shutil.copy(tiny("bert", files) / "config.json", "bare")
    assert "give --data.tokenizer a folder that has it" in refused(*words, "bare")
    assert "./nowhere is not a folder" in refused(*words, "./nowhere")


def spelling(*pieces):
    return Detokenizer(DataInfo(1, 1, [1], "", preprocessing={"token_bytes": [piece.hex() for piece in pieces]}))


def test_streamed_text_has_whole_characters_wherever_tokens_and_the_end_cut_them():
    content = "aé日🙂b".encode()
    pieces = [content[:2], b"", content[2:4], content[4:5], content[5:]]
    for length in range(len(content) + 1):
        streamed = "".join(spelling(*pieces).text(iter(range(5)), length))
        assert streamed == content[:length].decode(errors="ignore")


def test_without_a_tokenizer_a_prompt_takes_the_longest_pieces():
    known = spelling(b"", b"a", b"ab", b"b", b"\n", b"\xc3")
    assert known.tokens("abba") == [2, 3, 1] and known.tokens("") == [4]
    with pytest.raises(project.InputError, match="'é'"):
        known.tokens("abéa")
    assert list(known.text(iter(torch.zeros(1000, dtype=torch.int64)), 5)) == []


def test_earlier_weights_keep_their_bytes_and_new_ones_follow():
    Path("text.txt").write_text(text := "abz" * 40)
    data = Text("text.txt")
    data.join_run(DataContext(stored=DataInfo(3, 3, [1], "", vocabulary=list(b"byz"))))
    assert data.info.vocabulary == list(b"byza") and data.info.inputs == 4
    assert bytes(data.info.vocabulary[token] for part in data.splits.values() for token in part) == text.encode()
