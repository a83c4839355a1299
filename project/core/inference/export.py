"""A trained model in a file that loads without this package, and a JSON file that says how to feed it."""

import json
import warnings
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from lightning import LightningModule
from safetensors import SafetensorError
from safetensors.torch import save_model
from torch import nn

from ..batch import DataInfo
from ..data.image_files import preparation
from ..engine.evaluation import load
from ..errors import InputError
from ..protocols import Published, traits
from ..runs.folder import RunFolder
from ..runs.outputs import output
from ..runs.redaction import ignored_secrets, redacted
from ..settings.compose import PACKAGE, flatten
from .tracing import example_for, write_onnx, write_pt2


def holder_of_weights(module: LightningModule) -> nn.Module:
    """A task's network, unless the task has weights of its own as well."""
    network = traits(module).network
    return network if len(module.state_dict()) == len(network.state_dict()) else module


def image_steps(info: DataInfo) -> dict[str, Any]:
    if "processor" in info.preprocessing:  # the export takes its `pixel_values`
        return {"processor": info.preprocessing["processor"]}
    order = {"channel_order": info.architecture["channel_order"]} if "channel_order" in info.architecture else {}
    return preparation(info.shape) | {"divide_by": 255, "mean": info.mean, "std": info.std} | order


def describe(run: RunFolder, module: LightningModule) -> dict[str, Any]:
    info, config = traits(module).info, run.config
    model = redacted(config["model"], ignored_secrets(flatten(config), model=module))
    if info is None:
        return run.data | {"model": model}
    about = asdict(info) | {"network": model["init_args"]["network"]}
    return about | {"image": image_steps(info)} if info.mean else about


def write_published(module: LightningModule, folder: Path) -> None:
    network, info = traits(module).network, traits(module).info
    if not (info and isinstance(network, Published)):
        raise InputError(
            f"the hf format is for the networks Pretrained and HuggingFace, and this is a {type(network).__name__}\n"
            "use --format pt2, onnx or safetensors; or, in Python, call `save_pretrained` on a part of `Run.load()`"
        )
    folder.mkdir()
    network.write_published(folder, info, module)


def write_file(module: LightningModule, kind: str, path: Path, about: dict[str, Any]) -> None:
    if kind == "safetensors":
        save_model(holder_of_weights(module), str(path))
    else:
        example = example_for(module)
        about["example"] = [{"shape": list(x.shape), "dtype": str(x.dtype)} for x in example.tensors()]
        (write_onnx if kind == "onnx" else write_pt2)(module, example, path)
    path.with_name(f"{path.name}.json").write_text(json.dumps(about, indent=2) + "\n", encoding="utf-8")


def export(run: RunFolder, kind: str, path: Path, checkpoint: str = "best") -> list[Path]:
    """Returns all that it wrote. Beside a file goes a JSON file, which has the classes and all the preprocessing."""
    if kind == "onnx" and not (find_spec("onnxscript") and find_spec("onnxruntime")):
        raise InputError('the onnx format needs an extra; in the checkout, run: pip install -e ".[onnx]"')
    given = [key for key in run.metadata.get("given_in_python", ()) if key.startswith("model")]
    if given:
        loading = f"{PACKAGE.name}.Run({str(run.path)!r}).load({given[0].rpartition('.')[2]}=...)"
        raise InputError(f"the model was given in Python, so export it there: {loading} suits `torch.export.export`")
    beside = [] if kind == "hf" else [f"{path.name}.json"]
    # The exporters warn about their own internals.
    with output(path, *beside) as partial, warnings.catch_warnings(action="ignore"), torch.random.fork_rng(devices=[]):
        module = load(run, checkpoint)
        torch.default_generator.manual_seed(0)  # for the inputs of the check
        try:
            if kind == "hf":
                write_published(module, partial)
            else:
                write_file(module, kind, partial, describe(run, module))
        except SafetensorError as error:
            raise OSError(str(error)) from error
        return sorted(path.parent / written.name for written in partial.parent.iterdir())
