"""Fetching the parts of a published model, and opening them again from what a run stored of them.

`name` is a name on the Hugging Face hub, or a folder.
"""

import json
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from project.core.errors import InputError

PROBE = "The cat sat."
CONFIGS = ("config.json", "tokenizer_config.json")  # a tokenizer may come without a model


def optional(module: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise InputError(f'this needs {module}; in the checkout, run: pip install -e ".[hf]"') from None


def library() -> Any:
    """transformers, with its log turned down: the header of a fit says what was loaded."""
    # On CUDA, `from_pretrained` would fetch and run code from the hub, which a resumed run then computes without.
    os.environ.setdefault("USE_HUB_KERNELS", "0")
    transformers = optional("transformers")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers


def cached_folder(name: str) -> Path | None:
    """Where the hub's cache holds the model. That folder is named after its commit."""
    if Path(os.path.expanduser(name)).is_dir():
        return None
    files = (optional("huggingface_hub").try_to_load_from_cache(name, file) for file in CONFIGS)
    return next((Path(file).parent for file in files if isinstance(file, str)), None)


def fetch(load: Callable[..., Any], name: str, what: str, key: str = "model.network.pretrained") -> Any:
    """Call `load`, a `from_pretrained`. The hub is asked only for what the cache lacks, and for the same commit."""
    path = Path(os.path.expanduser(name))
    if not path.is_dir() and (path.exists() or path.is_absolute() or name.startswith(".")):
        raise InputError(f"{name} is not a folder; give --{key} one that `save_pretrained` wrote, or a name on the hub")
    try:
        if path.is_dir():
            return load(str(path))
        cached = cached_folder(name)
        if cached:  # given a name, the client goes online even with `local_files_only`
            with suppress(Exception):  # each kind of part fails in its own way when a file is missing
                return load(str(cached))
        return load(name, revision=cached.name if cached else "main")
    except Exception as error:
        reason = str(error).strip().partition("\n")[0][:300]
        advice = f"check the name; without a network, run `hf download {name} --local-dir FOLDER` where there is one"
        advice = f"give --{key} a folder that has it" if path.is_dir() else f"{advice}, and add --{key} FOLDER"
        raise InputError(f"cannot get {what} of {name} ({reason})\n{advice}") from error


def fetch_config(name: str) -> Any:
    return fetch(library().AutoConfig.from_pretrained, name, "the config")


def from_stored(load: Callable[[str], Any], file: str, content: dict[str, Any]) -> Any:
    """Let a `from_pretrained` read a stored JSON file. No constructor undoes all that saving does, as to infinity."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, file).write_text(json.dumps(content), encoding="utf-8")
        return load(folder)


def text_inputs(name: str, key: str) -> dict[str, Any]:
    """The whole `tokenizer` as JSON, and all that transformers does around it."""
    transformers = library()

    def load(source: str, **options: Any) -> Any:
        published = transformers.AutoTokenizer.from_pretrained(source, **options)
        if len(published) <= len(published.all_special_ids):  # what transformers makes of a config alone
            raise FileNotFoundError("it has no vocabulary")
        with suppress(OSError, ValueError, AttributeError):  # a tokenizer may come without a model
            positions = transformers.AutoConfig.from_pretrained(source, **options).max_position_embeddings
            if positions > 0:  # -1 means any number
                published.model_max_length = min(published.model_max_length, positions)
        return published

    published = fetch(load, name, "the tokenizer", key)
    if not published.is_fast:
        raise InputError(f"the tokenizer of {name} is written in Python, so a run cannot store it; use another model")
    theirs, tokenizer = published(PROBE), published.backend_tokenizer
    tokenizer.no_padding()
    tokenizer.no_truncation()
    types = zip(theirs["input_ids"], theirs.get("token_type_ids", []), strict=False)
    stored = {
        "tokenizer": tokenizer.to_str(),
        "tokenizer_name": name,
        "pad": published.eos_token_id if published.pad_token_id is None else published.pad_token_id,
        "longest": min(published.model_max_length, 2**31),
        "truncation_side": published.truncation_side,
        "token_types": [[token, kind] for token, kind in types if kind],  # some models give their marks a type
        "tokenizer_settings": published.special_tokens_map | {"chat_template": published.chat_template},
    }
    ours = open_tokenizer(stored).encode(PROBE).ids
    if ours != theirs["input_ids"]:
        raise InputError(
            f"the tokenizer of {name} makes {theirs['input_ids']} of {PROBE!r}, but as a run would store it, {ours}; "
            "use another model"
        )
    return stored


def open_tokenizer(stored: dict[str, Any]) -> Any:
    """The tokenizer of what `text_inputs` returned."""
    return optional("tokenizers").Tokenizer.from_str(stored["tokenizer"])


def start_tokens(stored: dict[str, Any]) -> list[int]:
    """What that tokenizer puts before every text."""
    encoding = open_tokenizer(stored).encode(PROBE)
    return encoding.ids[: encoding.special_tokens_mask.index(0)]
