"""The throughput of a recipe, measured on the real `fit` path."""

import contextlib
import io
import resource
import statistics
import sys
import tempfile
from pathlib import Path
from time import perf_counter
from typing import Any

import torch
from lightning import Trainer

from ..callback import CoreCallback
from ..engine.callbacks.steps import find
from ..engine.callbacks.throughput import Throughput
from ..engine.experiment import Experiment, for_training, steps_alone
from ..errors import InputError
from ..protocols import traits
from ..runs import hardware
from ..runs.files import atomic
from ..settings.compose import Settings


class Laps(CoreCallback):
    """Notes the clock's totals every `steps` steps. With a `trace`, one more lap follows, under torch's profiler."""

    def __init__(self, steps: int, laps: int, trace: Path | None = None) -> None:
        self.steps, self.laps, self.trace = steps, laps, trace
        self.done = 0
        self.totals: list[tuple[float, ...]] = []

    def on_step_end(self, trainer: Any, task: Any) -> None:
        self.done += 1  # not `global_step`, which counts each optimizer
        lap, within = divmod(self.done, self.steps)
        if within:
            return
        if lap <= self.laps:
            self.totals.append(find(trainer, Throughput).totals())
        if self.trace and lap == self.laps:
            self.profiler = torch.profiler.profile(record_shapes=True, acc_events=True)
            self.profiler.start()
        elif self.trace and lap > self.laps:
            self.profiler.stop()
            with atomic(self.trace) as partial:
                self.profiler.export_chrome_trace(str(partial))
        trainer.should_stop = lap == self.laps + bool(self.trace)

    def on_train_batch_start(self, trainer: Trainer, task: Any, batch: Any, batch_idx: int) -> None:
        self.batch = getattr(self, "batch", batch)  # the first, for inference


def spread(values: list[float]) -> dict[str, float]:
    return {"median": statistics.median(values), "min": min(values), "max": max(values)}


def inference_speeds(experiment: Experiment, batch: Any, repeats: int) -> list[float]:
    device = experiment.trainer.strategy.root_device
    known = traits(experiment.task.to(device).eval())
    example = experiment.task.example_input_array
    if known.network is experiment.task and isinstance(example, torch.Tensor):
        batch = example[:1].repeat_interleave(known.size(batch)[0], dim=0).to(device)
    samples, targets = known.size(batch)
    done = int(targets) if known.unit == "tokens" else samples
    speeds = []
    with torch.no_grad(), experiment.trainer.precision_plugin.forward_context():
        for _ in range(3 + repeats):
            hardware.synchronize(device)
            began = perf_counter()
            known.infer(batch)
            hardware.synchronize(device)
            speeds.append(done / (perf_counter() - began))
    return speeds[3:]


def matmul_rate(trainer: Trainer) -> float:
    """The most operations a second that the device reaches on square matmuls, in the run's precision."""
    device, rates = trainer.strategy.root_device, []
    for size in (256, 512, 1024, 2048, 4096, 8192):
        with trainer.precision_plugin.forward_context():
            matrix = torch.randn(size, size, device=device)
            matrix = matrix.to((matrix[:1] @ matrix).dtype)  # or autocast would convert it for each matmul
        matmul, seconds = torch.empty_like(matrix), []
        for _ in range(5):
            hardware.synchronize(device)
            began = perf_counter()
            torch.mm(matrix, matrix, out=matmul)
            hardware.synchronize(device)
            seconds.append(perf_counter() - began)
        rates.append(2 * size**3 / min(seconds))
        if min(seconds) > 0.004:  # long enough that starting a matmul costs nothing beside it
            break
    return max(rates)


def peak_memory(device: torch.device) -> int:
    """In bytes: what CUDA allocated, or else the most that this process held."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def measure(settings: Settings, steps: int, repeats: int, trace: Path | None = None) -> dict[str, Any]:
    """Train for one lap of warm-up and `repeats` timed laps, of `steps` steps each. Call it in a fresh process."""
    laps = Laps(steps, repeats + 1, trace)
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        bare = steps_alone(settings, folder) | {"trainer.log_every_n_steps": steps}
        experiment = for_training(bare, callbacks=(laps,))
        if experiment.trainer.world_size > 1:
            raise InputError("`bench` measures one device; for several, read the speed/ metrics of a `fit`")
        experiment.fit()
    seconds, waited, samples, targets = torch.tensor(laps.totals, dtype=torch.float64).diff(dim=0).T
    done = targets if traits(experiment.task).unit == "tokens" else samples
    try:
        speeds = inference_speeds(experiment, laps.batch, repeats)
    except (NotImplementedError, TypeError, RuntimeError, AttributeError):
        speeds = []  # the module has no `forward`, or one that takes something other than a batch's first part
    memory = peak_memory(experiment.trainer.strategy.root_device)  # before the large matmuls
    flops = (experiment.cycle.throughput.flops.per_sample or 0) * samples / seconds
    rate = matmul_rate(experiment.trainer)
    return {
        "unit": traits(experiment.task).unit,
        "device": experiment.trainer.strategy.root_device.type,
        "precision": experiment.trainer.precision,
        "step_seconds": spread((seconds / steps).tolist()),
        "train_per_second": spread((done / seconds).tolist()),
        "train_per_second_without_data": spread((done / (seconds - waited)).tolist()),
        "inference_per_second": spread(speeds) if speeds else None,
        "flops_per_second": spread(flops.tolist()),
        "matmul_flops_per_second": rate,
        "matmul_share": statistics.median(flops.tolist()) / rate,
        "data_share": float(waited.sum() / seconds.sum()),
        "peak_memory_bytes": memory,
        "hardware": hardware.describe(),
    }
