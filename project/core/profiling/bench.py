"""The throughput of a recipe, measured on the real `fit` path."""

import resource
import statistics
import sys
from dataclasses import dataclass, field
from pathlib import Path
from time import perf_counter
from typing import Any

import torch
from lightning import Trainer

from ..engine.fitting import new_training
from ..engine.parts import Experiment
from ..engine.throwaway import STEPS_ALONE, throwaway
from ..errors import InputError
from ..protocols import traits
from ..runs import hardware
from ..runs.outputs import output
from ..settings.compose import Settings
from ..settings.config import resolve
from .laps import Lap, Laps


@dataclass
class Timing:
    """Keeps `count` laps, and then stops the run. With a `trace`, one more lap follows, under torch's profiler."""

    count: int
    trace: Path | None
    laps: list[Lap] = field(default_factory=list)

    def __call__(self, trainer: Trainer, lap: Lap) -> None:
        if self.trace and len(self.laps) == self.count:
            self.profiler.stop()
            with output(self.trace) as partial:
                self.profiler.export_chrome_trace(str(partial))
            trainer.should_stop = True
            return
        self.laps.append(lap)
        if self.trace and len(self.laps) == self.count:
            self.profiler: torch.profiler.profile = torch.profiler.profile(record_shapes=True, acc_events=True)
            self.profiler.start()
        else:
            trainer.should_stop = len(self.laps) == self.count


def spread(values: list[float]) -> dict[str, float]:
    return {"median": statistics.median(values), "min": min(values), "max": max(values)}


def inference_speeds(experiment: Experiment, batch: Any, repeats: int) -> list[float]:
    device = experiment.trainer.strategy.root_device
    known = traits(experiment.model.to(device).eval())
    example = experiment.model.example_input_array
    if known.network is experiment.model and isinstance(example, torch.Tensor):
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
    timing = Timing(repeats + 1, trace)
    laps = Laps(steps, timing)
    with throwaway(resolve(settings), STEPS_ALONE | {"trainer.log_every_n_steps": steps}) as bare:
        experiment = new_training(bare, callbacks=[laps])
        if experiment.trainer.world_size > 1:
            raise InputError("`bench` measures one device; for several, read the speed/ metrics of a `fit`")
        experiment.fit()
    timed = [(lap.seconds, lap.data_seconds, lap.samples, lap.targets) for lap in timing.laps[1:]]
    seconds, waited, samples, targets = torch.tensor(timed, dtype=torch.float64).T
    done = targets if traits(experiment.model).unit == "tokens" else samples
    try:
        speeds = inference_speeds(experiment, laps.first_batch, repeats)
    except (NotImplementedError, TypeError, RuntimeError, AttributeError):
        speeds = []  # the module has no `forward`, or one that takes something other than a batch's first part
    memory = peak_memory(experiment.trainer.strategy.root_device)  # before the large matmuls
    flops = [lap.operations / lap.seconds for lap in timing.laps[1:] if lap.operations > 0]  # which NaN is not
    rate = matmul_rate(experiment.trainer)
    return {
        "unit": traits(experiment.model).unit,
        "device": experiment.trainer.strategy.root_device.type,
        "precision": experiment.trainer.precision,
        "step_seconds": spread((seconds / steps).tolist()),
        "train_per_second": spread((done / seconds).tolist()),
        "train_per_second_without_data": spread((done / (seconds - waited)).tolist()),
        "inference_per_second": spread(speeds) if speeds else None,
        "flops_per_second": spread(flops) if flops else None,
        "matmul_flops_per_second": rate,
        "matmul_share": statistics.median(flops) / rate if flops else None,
        "data_share": float(waited.sum() / seconds.sum()),
        "peak_memory_bytes": memory,
        "hardware": hardware.describe(),
    }
