"""The recipes that take bf16 where the CPU has it, as they ship, against the plain loops in fp32 and in bf16."""

from collections.abc import Iterator
from types import ModuleType

from project.core.errors import InputError
from project.core.precision import cpu_has_bf16

from benchmarks import checkpointed_mlp, deep_mlp
from benchmarks.timing import against_fit, faster

AS_SHIPPED = {"trainer.accelerator": "cpu"}


def steps(work: str, configs: list[str], module: ModuleType, length: int, at_least: float) -> Iterator[str]:
    loops = {"fp32": module.plain_loop(), "bf16": module.plain_loop(bf16=True)}
    times = against_fit(configs, loops, length, 15, AS_SHIPPED)
    yield faster(f"{work} in bf16, against a plain fp32 loop", times["fp32"], times["ours"], "ms", at_least)
    yield faster(f"{work} in bf16, against a plain bf16 loop", times["bf16"], times["ours"], "ms")


def rows() -> Iterator[str]:
    if not cpu_has_bf16():
        raise InputError("this CPU has no instructions for bf16")
    yield from steps("`deep_mlp` step", ["deep_mlp"], deep_mlp, 25, 2.4)
    tuned = checkpointed_mlp.tuned(AS_SHIPPED)
    yield from steps("`checkpointed_mlp` update after `tune`", tuned, checkpointed_mlp, 4, 2.5)
