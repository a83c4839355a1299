"""What a published model says of its inputs. `name` is a name on the Hugging Face hub, or a folder."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from project.core.errors import InputError


def optional(module: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise InputError(f'this needs {module}; in the checkout, run: pip install -e ".[hf]"') from None


def library() -> Any:
    """transformers, with its log turned down: the header of a fit says what was loaded."""
    transformers = optional("transformers")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers


@contextmanager
def fetching(name: str, what: str, key: str = "model.network.pretrained") -> Iterator[str]:
    """Yields what to give `from_pretrained`, and turns its many kinds of failure into advice."""
    path = Path(name).expanduser()
    if not path.is_dir() and (path.exists() or path.is_absolute() or name.startswith(".")):
        raise InputError(f"{name} is not a folder; give --{key} one that `save_pretrained` wrote, or a name on the hub")
    try:
        yield str(path) if path.is_dir() else name
    except InputError:
        raise
    except Exception as error:
        reason = str(error).strip().partition("\n")[0][:300]
        advice = f"check the name; without a network, run `hf download {name} --local-dir FOLDER` where there is one"
        advice = f"give --{key} a folder that has it" if path.is_dir() else f"{advice}, and add --{key} FOLDER"
        raise InputError(f"cannot get {what} of {name} ({reason})\n{advice}") from error


def image_inputs(name: str) -> dict[str, Any]:
    """The `size`, `mean` and `std` that the model was trained with, as far as it says."""
    transformers = library()
    with fetching(name, "the image settings") as source:
        found = {"size": getattr(transformers.AutoConfig.from_pretrained(source), "image_size", None)}
        if Path(source).is_dir() and not Path(source, "preprocessor_config.json").exists():
            return found
        processor = transformers.AutoImageProcessor.from_pretrained(source, backend="pil")
    size = dict(processor.crop_size if processor.do_center_crop else processor.size)
    found["size"] = size.get("height") or size.get("shortest_edge") or found["size"]
    if not processor.do_normalize:
        return found | {"mean": 0.0, "std": 1.0}
    return found | {"mean": processor.image_mean, "std": processor.image_std}


def text_inputs(name: str, key: str) -> dict[str, Any]:
    """The whole `tokenizer` as JSON, the id to `pad` with, and the `longest` input that the model takes."""
    transformers = library()
    with fetching(name, "the tokenizer", key) as source:
        published = transformers.AutoTokenizer.from_pretrained(source)
        tokenizer, longest = published.backend_tokenizer, published.model_max_length
        if len(published) <= len(published.all_special_ids):  # what transformers makes of a config alone
            raise FileNotFoundError("it has no vocabulary")
    with suppress(OSError, ValueError, AttributeError):  # a tokenizer may come without a model
        longest = min(longest, transformers.AutoConfig.from_pretrained(source).max_position_embeddings)
    tokenizer.no_padding()
    tokenizer.no_truncation()
    pad = published.eos_token_id if published.pad_token_id is None else published.pad_token_id
    return {"tokenizer": tokenizer.to_str(), "tokenizer_name": name, "pad": pad, "longest": min(longest, 2**31)}


def open_tokenizer(stored: dict[str, Any]) -> Any:
    """The tokenizer of what `text_inputs` returned."""
    return optional("tokenizers").Tokenizer.from_str(stored["tokenizer"])
