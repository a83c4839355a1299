"""A trained network in a file that loads without this package."""

import logging
import warnings
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_model

from project.engine.evaluation import load
from project.errors import InputError
from project.run.files import atomic, write_json
from project.run.folder import RunFolder
from project.tasks.base import Task

__all__: list[str] = []


def trace(task: Task, kind: str, path: Path) -> None:
    info = task.info
    example = torch.zeros(2, *info.shape, dtype=torch.int64 if info.tokens else torch.float32)
    sizes: dict[int, Any] = {0: torch.export.Dim.DYNAMIC}
    if info.tokens and not getattr(task, "carries_state", False):  # a recurrent network is unrolled over its window
        sizes[1] = torch.export.Dim.AUTO
    for name in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):  # the exporters warn about their own internals
        if kind == "onnx":
            names: dict[str, Any] = dict(input_names=["x"], output_names=["output"], external_data=False, verbose=False)
            torch.onnx.export(task, (example,), path, dynamic_shapes=(sizes,), **names)
        else:
            with path.open("wb") as file:
                torch.export.save(torch.export.export(task, (example,), dynamic_shapes=(sizes,)), file)


def export(run: RunFolder, kind: str, output: Path, checkpoint: str = "best") -> Path:
    """Write the model, and return the JSON file beside it, which has the classes or vocabulary and the normalisation."""
    if kind == "onnx" and not find_spec("onnxscript"):
        raise InputError('the onnx format needs an extra; in the checkout, run: pip install -e ".[onnx]"')
    task = load(run, checkpoint)
    with atomic(output, InputError) as partial:
        if kind == "safetensors":
            save_model(task.network, str(partial))
        else:
            trace(task, kind, partial)
    about = output.with_name(f"{output.name}.json")
    write_json(about, asdict(task.info) | {"network": run.config["model"]["init_args"]["network"]}, InputError)
    return about
