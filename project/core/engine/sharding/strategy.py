"""FSDP2 under DDP's launcher. The run stays an ordinary one, whose checkpoint is one file of whole tensors.

Weights, gradients and the optimizer's state are sharded in training. A validation has the whole weights on each rank.
"""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import Any

import lightning
import torch
import torch.distributed as dist
from lightning import Callback, LightningModule
from lightning.pytorch.callbacks import StochasticWeightAveraging, WeightAveraging
from lightning.pytorch.strategies import DDPStrategy
from lightning_utilities import apply_to_collection
from torch import Tensor, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor
from torch.nn.parameter import is_lazy
from torch.optim import LBFGS, Optimizer, SparseAdam
from typing_extensions import override

from ...callback import CoreCallback
from ...errors import InputError
from ...protocols import traits
from ..callbacks.compilation import Compile
from ..internals import Trainer, batches_done
from .lockstep import FOR_DATA, IN_A_HOOK, IN_A_STEP, Lockstep
from .operations import AsIfWhole, cut, operand_for
from .shards import Shards


def refuse(what: str, reason: str, fix: str) -> InputError:
    return InputError(f"{what} cannot be used with fsdp, as {reason}; {fix}, or use trainer.strategy ddp")


def check_callbacks(callbacks: list[Callback]) -> None:
    for callback in callbacks:
        if isinstance(callback, StochasticWeightAveraging | WeightAveraging):
            raise refuse(type(callback).__name__, "it keeps a whole copy of the model", "set a task's model.average")
        if isinstance(callback, Compile):
            raise refuse("compile", "each layer's weights are gathered outside any graph", "add --compile false")


def check_module(module: LightningModule) -> None:
    known = traits(module)
    for name, parameter in module.named_parameters():
        if is_lazy(parameter):
            raise refuse(name, "it has no shape yet", "call the lazy layer once in `__init__`")
        if isinstance(parameter, DTensor):
            raise refuse(name, "it is sharded already", "give a new module that does not shard itself")
        if known.evaluated is not known.network and parameter.dtype.itemsize < 4:
            raise refuse("model.average", "the weights are in half precision", "use bf16-mixed")
    for name, layer in module.named_modules():
        if isinstance(layer, nn.Embedding | nn.EmbeddingBag) and layer.sparse:
            raise refuse(name, "its gradient is sparse", "set `sparse=False`")


def check_optimizer(optimizer: Optimizer, module: LightningModule) -> None:
    name, own = type(optimizer).__name__, set(module.parameters())
    if isinstance(optimizer, LBFGS | SparseAdam):
        raise refuse(name, "it needs whole gradients", "pick another optimizer")
    if any(parameter not in own for group in optimizer.param_groups for parameter in group["params"]):
        fix = "take them from `self.parameters()` in `configure_optimizers`"
        raise refuse(name, "it has parameters that are not the module's sharded ones", fix)


@torch.no_grad()
def take_first_ranks(tensors: Iterable[Tensor]) -> None:
    for tensor in tensors:
        tensor.data = tensor.contiguous()  # which FSDP2 needs as well
        dist.broadcast(tensor.data, 0)


def leaves_of(loss: Tensor) -> Iterator[Tensor]:
    """The tensors to which a backward pass will give a gradient."""
    todo, seen = [loss.grad_fn], set()
    while todo:
        node: Any = todo.pop()
        if node is not None and node not in seen:
            seen.add(node)
            todo += [following for following, _ in node.next_functions]
            if hasattr(node, "variable"):
                yield node.variable


def cut_state(optimizer: Optimizer, saved: dict[str, Any]) -> dict[str, Any]:
    """Before a checkpoint is loaded, which would otherwise move all of its state to the device."""
    state = dict(saved["state"])
    for group, stored in zip(optimizer.param_groups, saved["param_groups"], strict=False):  # torch compares them
        for shard, key in zip(group["params"], stored["params"], strict=False):
            if key in state:
                state[key] = {name: state_like(shard, name, value) for name, value in state[key].items()}
    return saved | {"state": state}


def state_like(shard: DTensor, name: str, value: Any) -> Any:
    if not isinstance(value, Tensor) or name == "step":  # torch, too, knows the counter by this name
        return value
    return cut(value, shard) if value.shape == shard.shape else operand_for(shard, value)


class Sharded(DDPStrategy):
    shards: Shards | None = None  # in a fit on several devices

    def __init__(self) -> None:
        super().__init__()
        self.in_effect = ExitStack()

    @override
    def configure_ddp(self) -> None:
        module = self.trainer.lightning_module
        if self.world_size == 1 or not list(module.parameters()):
            return
        check_module(module)
        take_first_ranks([*module.parameters(), *module.buffers()])
        mesh = init_device_mesh(self.root_device.type, (self.world_size,))
        self.shards = Shards(module, traits(module).network, mesh, Lockstep())

    @override
    def setup(self, trainer: lightning.Trainer) -> None:
        self.trainer = trainer
        super().setup(trainer)
        if self.shards:
            for optimizer in self.optimizers:
                check_optimizer(optimizer, trainer.lightning_module)
                optimizer.register_load_state_dict_pre_hook(cut_state)
            self.in_effect.enter_context(AsIfWhole(self.shards.lockstep, self.shards.names))

    @override
    def training_step(self, *args: Any, **kwargs: Any) -> Any:
        if not self.shards:
            return super().training_step(*args, **kwargs)
        lockstep = self.shards.lockstep
        lockstep.check("begin a training step", patience=FOR_DATA)
        lockstep.patience = IN_A_STEP
        if (batches_done(self.trainer) - 1) % self.trainer.accumulate_grad_batches == 0:
            self.share_buffers()
        output = super().training_step(*args, **kwargs)
        lockstep.check("skip a batch" if output is None else "end a training step")
        return output

    @override
    def pre_backward(self, closure_loss: Tensor) -> None:
        if self.shards:
            names = sorted(self.shards.names.get(leaf, "") for leaf in leaves_of(closure_loss))
            self.shards.lockstep.check("give gradients to some of the parameters", list(filter(None, names)))

    def gather(self) -> None:
        if self.shards:
            self.shards.lockstep.check("gather all the weights", patience=FOR_DATA)
            self.shards.gather()
            self.share_buffers()

    def share_buffers(self) -> None:
        """As DDP does, which under manual optimisation leaves each rank its own."""
        module = self.trainer.lightning_module
        take_first_ranks(module.buffers() if module.automatic_optimization else [])

    @override
    def on_validation_start(self) -> None:
        """After the hooks of that name, which see the shards, as those of `on_validation_end` do."""
        self.gather()

    @override
    def save_checkpoint(self, checkpoint: dict[str, Any], filepath: Any, storage_options: Any = None) -> None:
        """One tensor after another goes to the first rank's host. Tied weights are stored once."""
        gathered: dict[tuple[int, torch.Size], Tensor | None] = {}

        def whole(shard: DTensor) -> Tensor | None:
            key = id(shard.to_local().untyped_storage()), shard.shape
            if key not in gathered:
                tensor = shard.full_tensor()
                gathered[key] = tensor.cpu() if self.is_global_zero else None
            return gathered[key]

        if self.shards:
            self.shards.lockstep.check("save a checkpoint", patience=FOR_DATA)
        with torch.no_grad():
            complete = apply_to_collection(checkpoint, DTensor, whole)
        super().save_checkpoint(complete, filepath, storage_options)

    @override
    def teardown(self) -> None:
        self.in_effect.close()
        shards, self.shards = self.shards, None
        if shards and shards.wholes:  # after an error they stay sharded, as the other ranks may be gone
            shards.remove()
        super().teardown()


class Gathering(CoreCallback):
    """The moments at which a strategy is called too late: this comes before the user's hooks."""

    def __init__(self, strategy: Sharded) -> None:
        self.strategy = strategy

    def on_train_batch_end(self, trainer: Trainer, *args: Any) -> None:
        if self.strategy.shards:
            self.strategy.shards.lockstep.patience = IN_A_HOOK

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        if self.strategy.shards:
            self.strategy.shards.scatter()

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        module.zero_grad()  # makes room
        self.strategy.gather()
