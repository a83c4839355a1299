"""Measure training and inference throughput. Each --grid combination is a row, measured in a fresh process."""

import multiprocessing
import secrets
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from ..errors import InputError, at_least
from ..runs.files import write_json
from ..runs.folder import new_path
from ..runs.outputs import output, refuse_foreign
from ..runs.redaction import redacted
from ..runs.terminal import print_table, show
from ..runs.tracking import Tracker, Wandb
from ..settings.compose import Settings, compose, flatten, name_of, nest
from ..sweeps import sweep as sweeps
from ..sweeps.variants import with_variants
from .arguments import Parser, as_path, import_lightning


def measure(settings: Settings, steps: int, repeats: int, trace: Path | None) -> dict[str, Any]:
    import_lightning()
    from ..profiling import bench as measuring

    return measuring.measure(settings, steps, repeats, trace)


def cell(spread: dict[str, float] | None, scale: float = 1, absent: str = "") -> str:
    if spread is None:
        return absent
    return "{} ({} to {})".format(*(show(float(f"{spread[key] * scale:.3g}")) for key in ("median", "min", "max")))


def main(words: list[str]) -> None:
    parser = Parser("bench", __doc__, settings=True)
    parser.add_config()
    parser.add_grid(required=False)
    parser.add_argument("--repeats", type=int, default=10, help="timed laps, after one of warm-up (default: 10)")
    parser.add_argument("--steps", type=int, default=5, help="optimizer steps a lap (default: 5)")
    parser.add_argument(
        "--output", type=as_path, metavar="FILE", help="default: bench.json in a new folder under runs/"
    )
    parser.add_argument(
        "--trace", action="store_true", help="profile one more lap for each row, into a file beside the output"
    )
    args = parser.parse(words)
    at_least(1, repeats=args.repeats, steps=args.steps)
    base, grid = with_variants(compose(args.config), args.overrides, dict(args.grid))
    variants = sweeps.trials(grid)
    import_lightning()
    from ..settings.config import resolve

    configs = [resolve(base.of(variant)).settings for variant in variants]
    file = (args.output or new_path(f"{name_of(args.config)}-bench") / "bench.json").absolute()
    traces = [file.parent / f"{file.stem}.trace{row}.json" if args.trace else None for row in range(len(configs))]
    for path in filter(None, [file, *traces]):
        refuse_foreign(path)
    results: list[dict[str, Any]] = []
    for variant, settings, trace in zip(variants, configs, traces, strict=True):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            measured = process.submit(measure, settings, args.steps, args.repeats, trace).result()
        results.append({"settings": variant} | measured)

    unit, machine = results[0]["unit"], [result.pop("hardware") for result in results][0]
    header = [*variants[0], "step, ms", f"train, {unit}/s", f"inference, {unit}/s", "data", "peak memory"]
    header += ["GFLOP/s", "of matmuls"]
    rows = [
        [*map(str, result["settings"].values()), cell(result["step_seconds"], 1000)]
        + [cell(result["train_per_second"]), cell(result["inference_per_second"], absent="needs forward(x)")]
        + [f"{result['data_share']:.1%}", f"{result['peak_memory_bytes'] / 2**20:,.0f} MiB"]
        + [cell(result["flops_per_second"], 1e-9), f"{result['matmul_share']:.0%}" if result["matmul_share"] else ""]
        for result in results
    ]
    print(
        f"{machine.get('cpu' if results[0]['device'] == 'cpu' else 'gpu')}: median (range) of {args.repeats} repeats\n"
    )
    print_table(header, rows)

    about = {"config": nest(configs[0]), "hardware": machine, "repeats": args.repeats, "steps": args.steps}
    with output(file) as partial:
        write_json(partial, redacted(about | {"results": results}), InputError)
    tracker = Tracker(Wandb(**about["config"]["wandb"]), file.parent, secrets.token_hex(6), about)
    for number, result in enumerate(results):
        tracker.log({"step": number} | {f"bench/{key}": value for key, value in flatten(result).items()})
    tracker.log({}, {"bench/table": [header, *rows]})
    print(f"\nwrote  {file}")
    for trace in filter(None, traces):
        print(f"trace  {trace}")
    where = tracker.finish()
    if where:
        print(f"W&B    {where}")
