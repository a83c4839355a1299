"""A trained model in a file that loads without this package, and a JSON file that says how to feed it."""

import io
import logging
import traceback
import warnings
from contextlib import redirect_stderr
from dataclasses import asdict, dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from lightning import LightningModule
from lightning.pytorch.utilities.model_helpers import is_overridden
from lightning_utilities import apply_to_collection
from safetensors.torch import save_model
from torch import Tensor, nn
from torch.export import Dim, ShapesCollection

from ..batch import tensors_in
from ..data.image_files import preparation
from ..engine.evaluation import load
from ..errors import InputError
from ..protocols import CarriesState, traits
from ..runs.files import atomic, write_json
from ..runs.folder import RunFolder
from ..settings.compose import PACKAGE
from .devices import follow_the_input

WEIGHTS_ALONE = "--format safetensors writes the weights alone"


@dataclass
class Example:
    """Arguments of `forward`, and the axes of each tensor that may have any length."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    free_axes: dict[int, Any]

    def tensors(self) -> list[Tensor]:
        return tensors_in((self.args, self.kwargs))


def example_for(module: LightningModule) -> Example:
    """The module's `example_input_array`, as Lightning reads it; else a task's, from the shape of its data."""
    name, given = type(module).__name__, module.example_input_array
    if not is_overridden("forward", module):
        raise InputError(f"{name} has no `forward`; write one that does what the export should do\n{WEIGHTS_ALONE}")
    if given is not None:
        # The exporter takes an axis of length 1 for a fixed one.
        given = apply_to_collection(given, Tensor, lambda x: torch.cat([x, x]) if x.shape[:1] == (1,) else x)
        if isinstance(given, dict):
            return Example((), given, {0: Dim.AUTO})
        return Example(tuple(given) if isinstance(given, list | tuple) else (given,), {}, {0: Dim.AUTO})
    info = traits(module).info
    if info is None:
        raise InputError(
            f"{name} has no example of its input; in its __init__, set self.example_input_array to a batch that "
            f"`forward` takes\n{WEIGHTS_ALONE}"
        )
    free_axes = {0: Dim.DYNAMIC}
    if info.tokens and not (isinstance(module, CarriesState) and module.carries_state):
        free_axes[1] = Dim.AUTO
    return Example((torch.zeros(2, *info.shape, dtype=torch.int64 if info.tokens else torch.float32),), {}, free_axes)


def summary_of(error: Exception) -> str:
    """The first line of the deepest cause, and where that was raised."""
    while isinstance(error.__cause__, Exception):
        error = error.__cause__
    place = traceback.extract_tb(error.__traceback__)[-1]
    reason = str(error).strip().partition("\n")[0][:300]
    return f"{type(error).__name__}: {reason}\n(raised at {place.filename}:{place.lineno})"


def trace(module: LightningModule, example: Example, kind: str) -> Any:
    name, tensors = type(module).__name__, example.tensors()
    shapes: Any = ShapesCollection()  # which `export` takes, though its annotation does not say so
    try:
        with torch.no_grad():
            module(*example.args, **example.kwargs)
    except Exception as error:
        raise InputError(
            f"{name}.forward fails on inputs of shape {[list(x.shape) for x in tensors]}: {summary_of(error)}\n"
            f"give the module a `forward` and an `example_input_array` that suit each other; {WEIGHTS_ALONE}"
        ) from error
    for tensor in tensors:
        shapes[tensor] = example.free_axes if tensor.ndim else None
    for library in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(library).setLevel(logging.ERROR)
    try:
        with redirect_stderr(io.StringIO()):  # on a failure, torch prints the whole graph so far
            program = torch.export.export(module, example.args, example.kwargs, dynamic_shapes=shapes)
        if kind == "pt2":
            follow_the_input(program)
            return program
        names = ["x"] if len(tensors) == 1 else None  # several keep the names of their arguments
        return torch.onnx.export(program, input_names=names, output_names=["output"], verbose=False)
    except Exception as error:
        raise InputError(
            f"{name}.forward cannot be exported as {kind}: {summary_of(error)}\n"
            f"it must return tensors, and not branch on their values; {WEIGHTS_ALONE}"
        ) from error


def holder_of_weights(module: LightningModule) -> nn.Module:
    """A task's network, unless the task has weights of its own as well."""
    network = traits(module).network
    return network if len(module.state_dict()) == len(network.state_dict()) else module


def describe(run: RunFolder, module: LightningModule) -> dict[str, Any]:
    info = traits(module).info
    if info is None:
        return run.data | {"model": run.config["model"]}
    about = asdict(info) | {"network": run.config["model"]["init_args"]["network"]}
    if info.mean:
        about["image"] = preparation(info.shape) | {"divide_by": 255, "mean": info.mean, "std": info.std}
    return about


def export(run: RunFolder, kind: str, output: Path, checkpoint: str = "best") -> Path:
    """Write the model, and return the JSON file beside it, which has the classes and all the preprocessing."""
    if kind == "onnx" and not find_spec("onnxscript"):
        raise InputError('the onnx format needs an extra; in the checkout, run: pip install -e ".[onnx]"')
    given = [key for key in run.metadata.get("given_in_python", ()) if key.startswith("model")]
    if given:
        loading = f"{PACKAGE.name}.Run({str(run.path)!r}).load({given[0].rpartition('.')[2]}=...)"
        raise InputError(f"the model was given in Python, so export it there: {loading} suits `torch.export.export`")
    module = load(run, checkpoint)
    about = describe(run, module)
    # The exporters warn about their own internals.
    with atomic(output, InputError) as partial, warnings.catch_warnings(action="ignore"):
        if kind == "safetensors":
            save_model(holder_of_weights(module), str(partial))
        else:
            example = example_for(module)
            about["example"] = [{"shape": list(x.shape), "dtype": str(x.dtype)} for x in example.tensors()]
            program = trace(module, example, kind)
            if kind == "onnx":
                program.save(partial, external_data=False)
            else:
                with partial.open("wb") as file:
                    torch.export.save(program, file)
    beside = output.with_name(f"{output.name}.json")
    write_json(beside, about, InputError)
    return beside
