"""Keeps secrets out of all that leaves the run folder. The folder itself keeps them, since a resume needs them.

A secret is known by its name (`api_key`, `hf_token`, `password`), or by its place in text (`https://me:here@host`,
`?sig=here`, `Bearer here`). Once known, it is also hidden wherever else it stands.
"""

import copy
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

HIDDEN = "<redacted>"
SHORTEST = 6  # a shorter secret is not looked for inside other text, where it would match by chance

PASSWORDS = {"password", "passwd", "passphrase"}
SECRETS = PASSWORDS | {"secret", "secrets", "credential", "credentials", "apikey", "auth", "authorization", "cookie"}
POINTERS = {"file", "path", "dir", "env", "var", "name", "column", "type", "method", "sock"}  # as in `password_file`
SECRET_KEYS = {"api", "access", "private", "account", "license", "encryption", "signing", "db", "user", "ssh"}
VOCABULARY = {"pad", "eos", "bos", "unk", "sep", "cls", "mask", "start", "end", "stop", "blank", "special", "per"}

IN_TEXT = re.compile(
    r"""(?: ://[^\s/:@]*: (?P<password>[^\s/]+) @
        | :// (?P<user>[\w.~%-]{20,}) @
        | [?&](?:sig|signature|x-\w+-signature|key)= (?P<signature>[^\s&'"]+)
        | \b(?:Bearer|Basic)\ (?P<header>(?=\S*\d)[\w.~+/=-]{12,})
        | \b(?P<issued>(?:hf_|gh[pousr]_|github_pat_|glpat-|sk-|xox[abp]-|wandb_v1_)(?=\S*[A-Z\d])[\w-]{30,}) )""",
    re.VERBOSE | re.IGNORECASE,
)
# `--name value`, `name=value` and `"name": "value"`. The value is only looked at, as it may hold further pairs.
PAIR = re.compile(
    r"""(?:--(?P<flag>[\w.-]+)\ +|(?<![\w.-])(?P<name>[\w.-]+)(?:['"]?\ ?=\ ?|['"]:\ ?))
        (?=(?:'(?P<single>[^']*)'|"(?P<double>[^"]*)"|(?P<bare>[^\s&;,'"(){}\[\]]+)))""",
    re.VERBOSE,
)


def is_secret(name: str, value: object) -> bool:
    """By whole words, so that `tokenizer`, `max_tokens`, `pad_token` and `label_key` are none."""
    words = re.findall(r"[a-z0-9]+", re.sub(r"([a-z])([A-Z])", r"\1_\2", name.rpartition(".")[2]).lower())
    before, last = ["", "", *words][-2:]
    if not isinstance(value, str):
        return last in PASSWORDS and type(value) is int
    if value.lower() in ("", "null", "none", "true", "false", HIDDEN) or last in POINTERS:
        return False
    is_number = bool(re.fullmatch(r"-?[\d.]+(e-?\d+)?", value))
    if SECRETS.intersection(words):
        return last in SECRETS or not is_number
    if last == "token":
        return before not in VOCABULARY and not is_number and not re.fullmatch(r"<.*>|\[.*\]", value)
    looks_random = bool(re.fullmatch(r"(?=.*\d)(?=.*[A-Za-z])(?=.*[A-Za-z\d]{12})\S{16,}", value))
    return last in ("key", "pass", "pwd") and (before in SECRET_KEYS or looks_random and words != ["pwd"])


def _places(text: str) -> Iterator[tuple[int, int]]:
    for match in IN_TEXT.finditer(text):
        yield match.span(match.lastgroup or 0)
    for match in PAIR.finditer(text):
        value = match.lastgroup or 0
        if is_secret(match["flag"] or match["name"], match[value]):
            yield match.span(value)


def _named(value: Any, names: tuple[str, ...] = ()) -> Iterator[str]:
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield from _named(inner, (*names, *str(key).split(".")))
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from _named(inner, names)
    elif _hidden_by_name(names, value):
        yield str(value)
    elif isinstance(value, str):
        yield from (value[start:end] for start, end in _places(value))


def _hidden_by_name(names: tuple[str, ...], value: object) -> bool:
    """All text under `credentials` is secret, whatever its own name."""
    return bool(names) and (
        is_secret(names[-1], value) or any(name.lower() in SECRETS and is_secret(name, value) for name in names)
    )


def has_secrets(settings: Any) -> bool:
    return any(_named(settings))


def ignored_secrets(settings: Mapping[str, Any], **parts: Any) -> set[str]:
    """What `save_hyperparameters` of the `model` or the `data` leaves out and looks like a key, whatever its name."""
    found = set()
    for section, part in parts.items():
        saved = getattr(part, "hparams", {})
        for key, value in settings.items() if saved else ():
            owner, _, name = key.partition(".")
            if owner == section and name and name.partition(".")[0] not in saved and isinstance(value, str):
                found |= {value} if re.fullmatch(r"(?=.*\d)(?=.*[A-Za-z])[\w+=-]{12,}", value) else set()
    return found


def secrets_in(*settings: Any) -> set[str]:
    """The secrets in these settings, flat or nested, and in the environment's variables."""
    return {*_named(settings), *(secret for secret in _named(os.environ) if len(secret) >= 2 * SHORTEST)}


def _without_known(text: str, secrets: Collection[str]) -> str:
    if text in secrets:
        return HIDDEN
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= SHORTEST:
            text = text.replace(secret, HIDDEN)
    return text


def redacted_text(text: str, secrets: Collection[str] = ()) -> str:
    """A command line or a line of output, without these `secrets` and without those that it shows itself."""
    text, parts, done = _without_known(text, secrets), [], 0
    for start, end in sorted(_places(text)):
        if start >= done:
            parts += [text[done:start], HIDDEN]
        done = max(done, end)
    return "".join([*parts, text[done:]])


def redacted(settings: Any, secrets: Collection[str] = ()) -> Any:
    """Settings, flat or nested, without their own secrets, the environment's, and these."""
    return _replace(settings, {*secrets, *secrets_in(settings)}, redacted_text)


def without(value: Any, secrets: Collection[str]) -> Any:
    """Only these secrets go. This is for data, such as a checkpoint, where `password` may be a word or a column."""
    return _replace(value, secrets, _without_known)


def _replace(value: Any, secrets: Collection[str], hide: Callable[[str, Collection[str]], str]) -> Any:
    """What has no secret is returned as it is, and the rest is copied."""
    if isinstance(value, str):
        hidden = hide(value, secrets)
        return value if hidden == value else hidden
    if isinstance(value, dict):
        changed = {}
        for key, inner in value.items():
            is_pin = type(inner) is int and str(inner) in secrets and is_secret(str(key), inner)
            if (new := HIDDEN if is_pin else _replace(inner, secrets, hide)) is not inner:
                changed[key] = new
        if changed:
            value = copy.copy(value)
            value.update(changed)
    elif type(value) in (list, tuple):
        items = [_replace(inner, secrets, hide) for inner in value]
        if any(new is not old for new, old in zip(items, value, strict=True)):
            return type(value)(items)
    return value
