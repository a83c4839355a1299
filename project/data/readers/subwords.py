"""Subword tokens of a long text. The bytes of every token are known, and are checked to spell the text exactly."""

import codecs
import json
import os
import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from project.core.data.base import DataModule
from project.core.errors import InputError
from project.hub import open_tokenizer, optional, text_inputs

KEYS = ("tokenizer", "tokenizer_name", "tokenizer_settings", "pad", "longest", "truncation_side", "token_types")
PASSAGE = 1 << 16  # characters that are tokenised at once; a tokenizer needs 100 times their size in memory
BETWEEN_WORDS = re.compile(r"(?<=\S) (?=\S)")


def tokenizer_for(data: DataModule, name: str | None) -> dict[str, Any]:
    """The tokenizer of the weights in use, else the named one, else the network's own. Empty if there is none."""
    if not data.inherited:
        key = "data.tokenizer" if name else "model.network.pretrained"
        source = name or data.pretrained
        return text_inputs(source, key) if source else {}
    stored = {key: value for key, value in data.inherited.preprocessing.items() if key in KEYS}
    trained = stored.get("tokenizer_name", "no tokenizer")
    if name and name != trained and text_inputs(name, "data.tokenizer")["tokenizer"] != stored.get("tokenizer"):
        raise InputError(f"the weights were trained with {trained}, not with {name}; set data.tokenizer to null")
    return stored


def sentencepiece_bytes(piece: str) -> bytes:
    if re.fullmatch("<0x[0-9A-F]{2}>", piece):
        return bytes.fromhex(piece[3:5])
    return piece.replace("\u2581", " ").encode()


def token_bytes(tokenizer: Any) -> list[bytes]:
    """What each token spells, in either of the two notations: byte-level BPE's, or SentencePiece's."""
    # Byte-level BPE writes a printable byte as itself, and the others, in order, as the characters from 256 on.
    alphabet = sorted(map(ord, optional("tokenizers").pre_tokenizers.ByteLevel.alphabet()))
    unprintable = [byte for byte in range(256) if byte not in alphabet]
    to_latin1 = dict(zip(alphabet[-len(unprintable) :], unprintable, strict=True))
    parts = json.loads(tokenizer.to_str())
    byte_level = '"ByteLevel"' in json.dumps([parts["pre_tokenizer"], parts["decoder"]])
    added, vocabulary = tokenizer.get_added_tokens_decoder(), tokenizer.get_vocab()
    spelled = [b""] * (max(vocabulary.values()) + 1)
    for piece, token in vocabulary.items():
        if byte_level and token not in added:
            spelled[token] = piece.translate(to_latin1).encode("latin-1", errors="replace")
        else:
            spelled[token] = sentencepiece_bytes(piece)
    return spelled


def passages(blocks: Iterable[bytes]) -> Iterator[str]:
    """UTF-8 as texts of moderate length. All but the first begin with the space before a word, where a token begins."""
    text = ""
    for block in codecs.iterdecode(blocks, "utf-8"):
        text, start = text + block, 0
        while space := BETWEEN_WORDS.search(text, start + PASSAGE):
            yield text[start : space.start()]
            start = space.start()
        text = text[start:]
    if text:
        yield text


class Subwords:
    def __init__(self, stored: dict[str, Any]) -> None:
        self.name, self.tokenizer = stored["tokenizer_name"], open_tokenizer(stored)
        self.bytes = token_bytes(self.tokenizer)
        self.dtype = np.min_scalar_type(len(self.bytes) - 1)
        self.adds_space = self.spell(self.tokens("a")).startswith(b" ")  # before any text, as SentencePiece does

    def tokens(self, text: str) -> list[int]:
        return self.tokenizer.encode(text, add_special_tokens=False).ids

    def spell(self, tokens: list[int]) -> bytes:
        return b"".join(map(self.bytes.__getitem__, tokens))

    def encode(self, blocks: Iterable[bytes]) -> Iterator[tuple[np.ndarray, int]]:
        """The tokens of each passage, and its size in bytes."""
        for number, text in enumerate(passages(blocks)):
            tokens = self.tokens(text[1:] if number and self.adds_space else text)
            wanted, spelled = text.encode(), self.spell(tokens)
            if not number and self.adds_space and spelled != wanted:
                spelled = spelled[1:]  # that space is in the first token, which is never a target
            if spelled != wanted:
                place = len(os.path.commonprefix([wanted, spelled]))
                lost = wanted[max(place - 10, 0) : place + 20].decode(errors="ignore")
                raise InputError(
                    f"the tokenizer of {self.name} does not keep the text as it is, near {lost!r}\n"
                    "val/bpb and `generate` need one that does, such as that of openai-community/gpt2; or fix the text"
                )
            yield np.array(tokens, self.dtype), len(wanted)
