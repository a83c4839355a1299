"""What stands in for a GPU and for the compiler.

A pretend device computes on the CPU, but remembers which memory would be the device's. It notes every operation that a
real one would refuse, and every moment at which the host would have to wait. It knows nothing of kernels or autocast.
"""

import inspect
import os
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

ROOT = str(Path(__file__).parents[1])
# Their result, or its shape, is needed on the host.
WAITING = {
    "item",
    "tolist",
    "equal",
    "allclose",
    "nonzero",
    "masked_select",
    "unique",
    "unique_consecutive",
    "bincount",
}
WAITING |= {f"__{name}__" for name in ("bool", "int", "float", "index", "format", "contains")}
# These look at tensors of two devices without computing with them.
NEUTRAL = {"__set__", "_has_compatible_shallow_copy_type", "_parse_to", "backward", "device"}


def tensors(*values):
    return [value for value in tree_leaves(values) if isinstance(value, Tensor) and value.layout == torch.strided]


def on_device(tensor):
    return hasattr(tensor.untyped_storage(), "on_device")  # views share it, as they share their device


class PretendDevice(TorchFunctionMode):
    def __init__(self, kind):
        super().__init__()
        self.device = torch.device(kind, 0)
        self.faults, self.syncs = [], []

    def note(self, notes, what):
        frame = inspect.currentframe()
        while frame.f_back and not is_ours(frame.f_code.co_filename):
            frame = frame.f_back
        notes.append(f"{what} at {Path(frame.f_code.co_filename).name}:{frame.f_lineno}")

    def place(self, result):
        for tensor in tensors(result):
            tensor.untyped_storage().on_device = True
            if tensor.dtype == torch.float64 and self.device.type == "mps":
                self.note(self.faults, "float64")
        return result

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        if name == "__get__":
            return self.attribute(function, args[0])
        if name in NEUTRAL:
            return function(*args, **kwargs)
        if name in ("to", "cpu", "cuda"):
            return self.move(name, *args, **kwargs)
        if name == "pin_memory":
            if on_device(args[0]):
                self.note(self.faults, "pinning the device's memory")
            return args[0].clone()
        if kwargs.get("device") is not None and torch.device(kwargs["device"]).type != "meta":
            return self.create(function, name, args, kwargs)
        given = tensors(args, kwargs)
        if not any(map(on_device, given)):
            return function(*args, **kwargs)
        self.judge(name, given, args, kwargs)
        result = function(*args, **kwargs)
        return result if name == "copy_" else self.place(result)

    def attribute(self, getter, tensor):
        name, value = getattr(getter.__self__, "__name__", ""), getter(tensor)
        if not (tensors(tensor) and on_device(tensor)):
            return value
        if name in ("is_cpu", "is_cuda", "is_mps"):
            return name == f"is_{self.device.type}"
        return self.device if name == "device" else self.place(value)  # such as `grad`, which autograd made unseen

    def move(self, name, tensor, *args, copy=False, **kwargs):
        device, dtype, non_blocking, layout = torch._C._nn._parse_to(*(args if name == "to" else [name]), **kwargs)
        there = on_device(tensor) if device is None else device.type == self.device.type
        there = on_device(args[0]) if tensors(args) else there
        crosses = there != on_device(tensor)
        if crosses and not non_blocking:
            self.note(self.syncs, "a copy to the device" if there else "a copy to the host")
        moved = tensor.to(dtype or tensor.dtype, copy=copy or crosses, memory_format=layout or torch.preserve_format)
        return self.place(moved) if there else moved

    def create(self, function, name, args, kwargs):
        there = torch.device(kwargs["device"]).type == self.device.type
        result = function(*args, **kwargs | {"device": "cpu"})
        if there and kwargs.get("generator"):
            self.note(self.faults, "a generator of the host")
        if name in ("tensor", "as_tensor") and there != any(map(on_device, tensors(args))):
            self.note(self.syncs, "a copy to the device" if there else "a copy to the host")
            result = result.clone()
        return self.place(result) if there else result

    def judge(self, name, given, args, kwargs):
        """An operation on at least one tensor of the device."""
        first, hosted = given[0], [tensor for tensor in given if not on_device(tensor)]
        if name in WAITING:
            self.note(self.syncs, name)
        if name in ("numpy", "__array__") or kwargs.get("generator"):
            self.note(self.faults, f"{name} needs the host")
        elif name == "copy_":
            if hosted and not kwargs.get("non_blocking"):
                self.note(self.syncs, "a copy between host and device")
        elif name in ("__getitem__", "__setitem__"):
            if not on_device(first):
                self.note(self.faults, "the host's tensor, indexed by the device's")
            elif any(index.dtype == torch.bool or not on_device(index) for index in tensors(args[1])):
                self.note(self.syncs, "an index that is a mask or on the host")
        else:
            in_place = name.endswith("_") and not name.endswith("__")
            takes_numbers = name not in ("cat", "stack") and not (in_place and not on_device(first))
            if any(tensor.ndim or not takes_numbers for tensor in hosted):  # a single number may stay on the host
                self.note(self.faults, f"{name} mixes devices")


def is_ours(file):
    return file.startswith(ROOT) and "site-packages" not in file and file != __file__


@contextmanager
def pretend(kind, bf16=True):
    """Make torch and Lightning see one `cuda` or `mps` device."""
    device, group = PretendDevice(kind), torch._C._group_tensors_by_device_and_dtype

    def nothing(*args, **kwargs):
        return None

    def grouped(lists, with_indices):  # for the optimizers, which look at the real device
        there = any(tensor.device == device.device for tensor in tensors(lists[0][:1]))
        return {
            (device.device if there else key[0], key[1]): value for key, value in group(lists, with_indices).items()
        }

    stand_ins = {
        "torch._C._group_tensors_by_device_and_dtype": grouped,
        "torch.accelerator.synchronize": lambda *_: device.note(device.syncs, "synchronize"),
        f"torch.{kind}.manual_seed": nothing,
        # A CUDA build of torch would go on to the real libraries.
        "torch.accelerator.current_accelerator": nothing,
        "torch.backends.cudnn.is_acceptable": nothing,
    }
    if kind == "cuda":
        major = 8 if bf16 else 7
        answers = {"is_available": True, "device_count": 1, "current_device": 0, "get_device_name": "pretend"}
        answers |= {"get_device_capability": (major, 0), "get_device_properties": SimpleNamespace(major=major, minor=0)}
        answers |= {
            "is_current_stream_capturing": False,
            "max_memory_allocated": 1,
            "_check_bf16_tensor_supported": True,
        }
        answers |= {"set_device": None, "empty_cache": None}
        stand_ins |= {f"torch.cuda.{name}": mock.Mock(return_value=value) for name, value in answers.items()}
    else:
        stand_ins["torch.backends.mps.is_available"] = lambda: True
        stand_ins["lightning.fabric.accelerators.mps.MPSAccelerator.is_available"] = staticmethod(lambda: True)
    with ExitStack() as stack:
        stack.enter_context(mock.patch.dict(os.environ, USE_HUB_KERNELS="0"))  # transformers would download some
        for target, stand_in in stand_ins.items():
            stack.enter_context(mock.patch(target, stand_in))
        yield stack.enter_context(device)


@contextmanager
def counting_graphs(backend="eager", **options):
    """Compile with a cheap backend. Yields a list that gets the asked-for mode of each graph that is made."""
    graphs, compile_function = [], torch.compile

    def compile_cheaply(function, mode=None, **given):
        def counting(graph, inputs):
            graphs.append(mode)
            return torch._dynamo.lookup_backend(backend)(graph, inputs)

        return compile_function(function, backend=counting, **options, **given)

    with mock.patch.object(torch, "compile", compile_cheaply):
        yield graphs
