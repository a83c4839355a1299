"""Compiles in place and for the length of a fit, which keeps `_orig_mod` out of checkpoints."""

from collections.abc import Callable, Iterator
from functools import partial, wraps
from types import FunctionType
from typing import Any

import torch
from lightning import LightningModule
from lightning.pytorch.callbacks import GradientAccumulationScheduler
from torch import nn

from ...batch import tensors_in
from ...callback import CoreCallback
from ...errors import InputError
from ...protocols import CompilesUpdate, described, traits
from ..internals import Trainer
from .flops import Flops

WITHOUT_CUDA_GRAPHS = {"reduce-overhead": None, "max-autotune": "max-autotune-no-cudagraphs"}
VARIES = -1  # in place of the size of an axis that has had several


def parts(module: nn.Module) -> Iterator[nn.Module]:
    """The outermost submodules that have parameters and can be called."""
    for child in module.children():
        if type(child).forward is nn.Module.forward:  # a container
            yield from parts(child)
        elif list(child.parameters()):
            yield child


def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


def own_frame(name: str) -> Callable[..., Any]:
    """Dynamo starts no graph inside `torch.nn`, and counts recompilations by code object. So each part gets its own."""
    return FunctionType(call.__code__.replace(co_name=name), globals())


def one_backward_a_step(trainer: Trainer) -> bool:
    """After a backward pass, a CUDA graph's next replay overwrites its earlier outputs and gradients."""
    scheduled = any(isinstance(callback, GradientAccumulationScheduler) for callback in trainer.callbacks)
    return trainer.lightning_module.automatic_optimization and trainer.accumulate_grad_batches == 1 and not scheduled


class Compile(CoreCallback):
    """Evaluation runs eagerly. So does a short last batch of the shipped data, which thus never recompiles.

    A task's loss is compiled with its network only if it declares that it reads nothing that changes. Dynamo would
    compile again for each new value, and a resumed run would then have other kernels than an unbroken one.

    An axis whose size changes is compiled once more, for any size. Checkpoints note such axes, so that a resumed run
    uses the kernels that an unbroken one does.
    """

    def __init__(self, mode: bool | str) -> None:
        self.mode = mode if isinstance(mode, str) else None
        self.shapes: dict[str, list[int]] = {}  # of each input of each part
        self.undo: list[Callable[[], None]] = []
        self.eager = True
        self.ran = False

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        torch.compiler.reset()  # earlier fits of this process would count towards the limit of eight recompilations
        torch._dynamo.config.allow_rnn = module.device.type == "cpu"  # unrolled, an LSTM is slower than cuDNN's
        if self.mode and not one_backward_a_step(trainer):
            self.mode = WITHOUT_CUDA_GRAPHS.get(self.mode, self.mode)
        if module.device.type == "cpu" and not torch.are_deterministic_algorithms_enabled():
            self.sum_in_order()
        data, known = described(trainer.datamodule), traits(module)
        self.rows = data.batch_size if data else None
        for number, optimizer in enumerate(trainer.optimizers):
            if isinstance(optimizer, CompilesUpdate):
                self.replace(optimizer, "update_tensors", self.compiled_update(optimizer, f"update_{number}"))
        if known.pure_loss:
            loss = self.compiled(getattr(module, known.pure_loss), known.pure_loss)
            # A copy, as a loss is kept until it is logged, and a CUDA graph's next replay overwrites its output.
            self.replace(module, known.pure_loss, lambda batch: loss(batch).clone())
        else:
            self.compile_parts(module, known.network)

    def sum_in_order(self) -> None:
        """Compiled for a CPU, the gradient of a lookup is otherwise summed in the order in which the threads come."""
        filling = torch.utils.deterministic
        self.undo.append(partial(torch.use_deterministic_algorithms, False))
        self.undo.append(partial(setattr, filling, "fill_uninitialized_memory", filling.fill_uninitialized_memory))  # type: ignore[attr-defined]
        torch.use_deterministic_algorithms(True, warn_only=True)
        filling.fill_uninitialized_memory = False  # type: ignore[attr-defined]

    def compile_parts(self, module: LightningModule, network: nn.Module) -> None:
        found = list(parts(module)) if network is module else [network]
        for number, part in enumerate(found):
            # Where `Module.compile` puts its result, which a copy of the module leaves out.
            self.replace(part, "_compiled_call_impl", self.compiled(part._call_impl, f"part_{number}"))
        if not found:  # the parameters are the module's own
            self.replace(module, "training_step", self.compiled(module.training_step, "training_step"))

    def compiled(self, function: Callable[..., Any], name: str) -> Callable[..., Any]:
        fast = torch.compile(own_frame(name), mode=self.mode)

        @wraps(function)  # Lightning reads the signature of `training_step`
        def run(*args: Any, **kwargs: Any) -> Any:
            if self.eager:
                return function(*args, **kwargs)
            self.ran = True
            if not torch.compiler.is_compiling():
                for number, tensor in enumerate(tensors_in([args, kwargs])):
                    self.note_shape(f"{name} {number} {tensor.ndim}", tensor)
            return fast(function, *args, **kwargs)

        return run

    def compiled_update(self, optimizer: CompilesUpdate, name: str) -> Callable[..., None]:
        """A schedule changes the numbers at every step, and as tensors they need no new graph."""
        update, fast = optimizer.update_tensors, torch.compile(own_frame(name), dynamic=False)

        def run(*args: Any, **numbers: float) -> None:
            if self.eager:
                return update(*args, **numbers)
            return fast(update, *args, **{name: torch.tensor(value) for name, value in numbers.items()})

        return run

    def note_shape(self, key: str, tensor: torch.Tensor) -> None:
        sizes = self.shapes.setdefault(key, list(tensor.shape))
        for axis, size in enumerate(tensor.shape):
            if size != sizes[axis]:
                sizes[axis] = VARIES
                torch._dynamo.maybe_mark_dynamic(tensor, axis)

    def replace(self, owner: object, name: str, function: Callable[..., Any]) -> None:
        setattr(owner, name, function)
        self.undo.append(partial(vars(owner).pop, name, None))

    def on_train_batch_start(self, trainer: Trainer, module: LightningModule, batch: Any, batch_idx: int) -> None:
        counted = self.mode and trainer.find(Flops).counter  # CUDA graphs and autotuned kernels would hide their work
        self.eager = bool(counted) or self.rows is not None and len(batch) != self.rows

    def on_before_backward(self, trainer: Trainer, module: LightningModule, loss: torch.Tensor) -> None:
        if not (self.ran or self.eager):
            raise InputError(
                "compile is set, but the training step called no network that could be compiled; "
                "call it as `self.network(x)`, not through another of its methods, or set compile to false"
            )

    def on_train_batch_end(self, *args: Any) -> None:
        self.eager = True

    def teardown(self, *args: Any, **kwargs: Any) -> None:
        self.eager = True
        while self.undo:
            self.undo.pop()()

    def on_exception(self, trainer: Trainer, module: LightningModule, exception: BaseException) -> None:
        self.teardown()

    def state_dict(self) -> dict[str, Any]:
        return self.shapes

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.shapes = {key: list(sizes) for key, sizes in state_dict.items()}
