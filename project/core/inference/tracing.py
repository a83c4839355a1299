"""A module's `forward` as a program, which is kept only if it gives the module's outputs at other batch sizes too."""

import io
import logging
import traceback
from collections.abc import Callable
from contextlib import redirect_stderr
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from lightning import LightningModule
from lightning.pytorch.utilities.model_helpers import is_overridden
from lightning_utilities import apply_to_collection
from torch import Tensor
from torch.export import Dim, ExportedProgram, ShapesCollection
from torch.utils._pytree import tree_leaves  # the order in which an export gives its outputs

from ..batch import tensors_in
from ..errors import InputError
from ..protocols import CarriesState, traits
from .devices import follow_the_input

WEIGHTS_ALONE = "--format safetensors writes the weights alone"
TOLERANCE = 1e-3  # of an output's largest value; another runtime adds up in another order


@dataclass
class Example:
    """Arguments of `forward`, and the axes of each tensor that may have any length."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    free_axes: dict[int, Any]

    def tensors(self) -> list[Tensor]:
        return tensors_in((self.args, self.kwargs))

    @property
    def rows(self) -> int:
        return next((len(x) for x in self.tensors() if x.ndim), 0)

    def with_rows(self, count: int) -> "Example":
        """Zeros, which most examples are and which hide most faults, become random numbers."""

        def resized(x: Tensor) -> Tensor:
            x = x[torch.arange(count) % len(x)] if x.shape[:1] == (self.rows,) else x
            return torch.rand_like(x) if x.is_floating_point() and not x.any() else x

        args, kwargs = apply_to_collection((self.args, self.kwargs), Tensor, resized)
        return Example(args, kwargs, self.free_axes)

    def outputs(self, forward: Callable[..., Any]) -> list[Tensor]:
        args, kwargs = apply_to_collection((self.args, self.kwargs), Tensor, Tensor.clone)  # `forward` may change them
        with torch.no_grad():
            return [leaf for leaf in tree_leaves(forward(*args, **kwargs)) if isinstance(leaf, Tensor)]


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
    x = torch.randint(info.inputs, (2, *info.shape)) if info.tokens else torch.zeros(2, *info.shape)
    return Example((x,), {}, free_axes)


def summary_of(error: Exception) -> str:
    """The first line of the deepest cause, and where that was raised."""
    while isinstance(error.__cause__, Exception):
        error = error.__cause__
    place = traceback.extract_tb(error.__traceback__)[-1]
    reason = str(error).strip().partition("\n")[0][:300]
    return f"{type(error).__name__}: {reason}\n(raised at {place.filename}:{place.lineno})"


def same(ours: Tensor, theirs: Tensor) -> bool:
    ours, theirs = (x.squeeze() if x.is_complex() else x.squeeze().double() for x in (ours, theirs))
    largest = float(ours.nan_to_num(0, 0, 0).abs().max()) if ours.numel() else 0.0
    return ours.shape == theirs.shape and torch.allclose(theirs, ours, 0, TOLERANCE * largest + 1e-6, equal_nan=True)


def check(exported: Callable[..., Any], module: LightningModule, example: Example) -> None:
    """Of an output that is random in the module itself, only the shape is compared."""
    for rows in (example.rows, 1, example.rows + 1):
        batch = example.with_rows(rows)
        try:
            first, second = batch.outputs(module), batch.outputs(module)
        except Exception:  # the module does not take such a batch either
            continue
        fault = f"the export of {type(module).__name__} is not kept: on a batch of {rows}, it"
        try:
            outputs = batch.outputs(exported)
        except Exception as error:
            raise InputError(
                f"{fault} fails with {summary_of(error)}\nlet `forward` treat every batch size alike; {WEIGHTS_ALONE}"
            ) from error
        if len(outputs) != len(first) or not all(
            same(ours, theirs) if same(ours, again) else ours.squeeze().shape == theirs.squeeze().shape
            for ours, again, theirs in zip(first, second, outputs, strict=True)
        ):
            raise InputError(
                f"{fault} gives other outputs than the model\nlet `forward` treat every batch size alike, and compute "
                f"with tensors alone; or try another format; {WEIGHTS_ALONE}"
            )


def cannot_export(module: LightningModule, kind: str, error: Exception) -> InputError:
    return InputError(
        f"{type(module).__name__}.forward cannot be exported as {kind}: {summary_of(error)}\n"
        f"it must return tensors, and not branch on their values; {WEIGHTS_ALONE}"
    )


def trace(module: LightningModule, example: Example, kind: str) -> ExportedProgram:
    try:
        example.outputs(module)
    except Exception as error:
        raise InputError(
            f"{type(module).__name__}.forward fails on inputs of shape {[list(x.shape) for x in example.tensors()]}: "
            f"{summary_of(error)}\n"
            f"give the module a `forward` and an `example_input_array` that suit each other; {WEIGHTS_ALONE}"
        ) from error
    shapes: Any = ShapesCollection()  # which `export` takes, though its annotation does not say so
    for tensor in example.tensors():
        shapes[tensor] = example.free_axes if tensor.ndim else None
    faults: list[InputError] = []
    for strict in (False, True):  # the first takes more code, and only the second follows `len(x)`
        try:
            with redirect_stderr(io.StringIO()):  # on a failure, torch prints the whole graph so far
                program = torch.export.export(
                    module, example.args, example.kwargs, dynamic_shapes=shapes, strict=strict
                )
            check(program.module(), module, example)
            return program
        except Exception as error:
            faults.append(error if isinstance(error, InputError) else cannot_export(module, kind, error))
    raise faults[0]


def write_pt2(module: LightningModule, example: Example, path: Path) -> None:
    program = trace(module, example, "pt2")
    follow_the_input(program)
    with path.open("wb") as file:
        torch.export.save(program, file)
    with path.open("rb") as saved:
        check(torch.export.load(saved).module(), module, example)


def write_onnx(module: LightningModule, example: Example, path: Path) -> None:
    """Weights of more than 1.5 GB go into a second file, whose name ends in `.data`."""
    import onnxruntime

    for library in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(library).setLevel(logging.ERROR)
    onnxruntime.set_default_logger_severity(4)  # its errors are raised as well
    program = trace(module, example, "onnx")
    names = ["x"] if len(example.tensors()) == 1 else None  # several keep the names of their arguments
    try:
        translated: Any = torch.onnx.export(program, input_names=names, output_names=["output"], verbose=False)
        translated.save(path, external_data=False)
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    except OSError:
        raise
    except Exception as error:
        raise cannot_export(module, "onnx", error) from error

    def exported(*args: Any, **kwargs: Any) -> list[Tensor]:
        pairs = zip(session.get_inputs(), tensors_in((args, kwargs)), strict=True)
        return [torch.tensor(output) for output in session.run(None, {given.name: x.numpy() for given, x in pairs})]

    check(exported, module, example)
