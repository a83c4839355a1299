"""The run folder. Reading one imports no torch."""

import filecmp
import json
import os
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from filelock import FileLock, Timeout

from .. import migrations
from ..errors import InputError
from ..settings.compose import Source
from ..settings.yaml_text import read_yaml, to_yaml
from .files import atomic, csv_rows, writing
from .record import EVALUATIONS, RECORD, Evaluation, RunRecord
from .redaction import has_secrets
from .terminal import show

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

Content = TypeVar("Content")
JOB_CODE = "job_code"  # in the folder of what was submitted to a cluster: the code that its job runs
STARTING = ".starting"  # in a run's folder from its first file until its config.yaml
# What a run may write there
WRITTEN = ["metadata.json", "data.json", "summary.json", "metrics.jsonl", RECORD, EVALUATIONS, "curves.png"]
WRITTEN += ["rows.npz", "samples.npz", "passages.npz", "trained.npy"]
WRITTEN += ["checkpoints/best.ckpt", "checkpoints/last.ckpt", "code/*", "evaluations/*", "media/*"]
WRITTEN += [f"{split}_{table}.csv" for split in ("val", "test") for table in ("confusion", "per_class", "sample")]


def new_path(name: str) -> Path:
    return Path("runs", f"{time.strftime('%Y%m%d-%H%M%S')}-{name}-{secrets.token_hex(2)}")


def holds_run(path: Path) -> bool:
    return (path / "config.yaml").is_file()


def run_around(file: Path) -> Path | None:
    """The run folder that a checkpoint or an export lies in, if any."""
    return next(filter(lambda up: holds_run(up) and (up / "metadata.json").exists(), file.resolve().parents[:2]), None)


def refuse_foreign_files(path: Path) -> None:
    """Before a new run begins in a folder that may exist."""
    found = next((file for pattern in WRITTEN for file in path.glob(pattern)), None)
    if found and not (path / STARTING).exists():
        raise InputError(
            f"{path} is no run, but has {found.relative_to(path)}, which a run would overwrite; pick another run_dir"
        )


def lock(path: Path) -> FileLock:
    """Become the only writer of a run. The operating system frees the lock when its process dies."""
    held = FileLock(path / ".lock", thread_local=False)
    with writing(path, InputError):
        path.mkdir(parents=True, exist_ok=True)
        try:
            held.acquire(timeout=0.5)  # `status` may hold it for a moment
        except Timeout:
            raise InputError(f"{path} is in use by another process; stop that one first, or wait for it") from None
    return held


class RunFolder:
    """The files of one run. Every property reads the disk, so it is current while the run trains."""

    def __init__(self, path: Source) -> None:
        self.path = Path(os.path.expanduser(path)).absolute()
        if not holds_run(self.path):
            inside = min(self.path.glob("*/summary.json"), default=None)
            fix = f"give one of those in it, such as {inside.parent.name}" if inside else "`fit` makes them under runs/"
            raise InputError(f"{path} is not a run folder: it has no config.yaml; {fix}")
        migrations.format_of(self._read("metadata.json"), path)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self.path)!r})"

    def __fspath__(self) -> str:
        return str(self.path)

    def _read(self, name: str, kind: Callable[[Any], Content] = dict) -> Content:  # type: ignore[assignment]
        try:
            return kind(json.loads((self.path / name).read_bytes()))
        except (OSError, ValueError, TypeError) as error:
            raise InputError(f"{self.path / name} is missing or damaged ({error}); restore it from a copy") from error

    @property
    def config(self) -> dict[str, Any]:
        return migrations.lift_config(read_yaml(self.path / "config.yaml"), self._read("metadata.json"))

    @property
    def summary(self) -> dict[str, Any]:
        return self._read("summary.json")

    @property
    def metadata(self) -> dict[str, Any]:
        return migrations.lift_metadata(self._read("metadata.json"), self.path / "config.yaml")

    @property
    def data(self) -> dict[str, Any]:
        return migrations.lift_info(self._read("data.json"))

    @property
    def record(self) -> RunRecord:
        """What the run is made of."""
        if (self.path / RECORD).exists():
            return self._read(RECORD, lambda stored: RunRecord(**stored))
        return RunRecord(**migrations.lift_record(self.path))

    @property
    def evaluations(self) -> list[Evaluation]:
        """Each `validate` and `test`, with what it was measured on."""
        if (self.path / EVALUATIONS).exists():
            return self._read(EVALUATIONS, lambda stored: [Evaluation(**one) for one in stored])
        return [Evaluation(**one) for one in migrations.lift_evaluations(self.summary)]

    @property
    def status(self) -> str:
        """As in the summary, or `killed` if that says `running` and no process is."""
        if self.summary["status"] == "running":
            with suppress(OSError), FileLock(self.path / ".lock", timeout=0):  # a Timeout is an OSError
                return self.summary["status"].replace("running", "killed")
        return self.summary["status"]

    @property
    def metrics(self) -> "DataFrame":
        """One row a logged step."""
        import pandas

        return pandas.DataFrame(read_rows(self.path) or {"step": []})

    def checkpoint(self, which: str = "best") -> Path:
        """The path of `best.ckpt` or `last.ckpt`. Until a validation has picked one, the best is the last."""
        if which not in ("best", "last"):
            raise InputError(f"the checkpoint is `best` or `last`, not {which!r}")
        for name in (which, "last"):
            path = self.path / "checkpoints" / f"{name}.ckpt"
            if path.is_file():
                return path
        raise InputError(f"{self.path} has no {which} checkpoint yet; `resume` it first")

    def plot(self) -> "Figure":
        """The loss and the main metric against steps."""
        from .plots import curves

        return curves(self.path, self.summary["main_metric"])

    def _ipython_display_(self) -> None:
        """As the result of a notebook's cell: the summary, and the curves."""
        import pandas
        from IPython.display import display

        summary = self.summary
        columns = {f"step {summary['step']:,}": summary["metrics"]}
        if summary["best"]:
            columns[f"best (step {summary['best_step']:,})"] = summary["best"]
        table = pandas.DataFrame(columns).sort_index().map(show)
        display(table.rename_axis(columns=f"{self.path.name}: {summary['status']}"), self.plot())


def write_config(path: Path, config: dict[str, Any]) -> None:
    """If it has secrets, only the owner can read it, or the checkpoints, whose hyperparameters have them too."""
    private = has_secrets(config)
    if private:
        with writing(path):
            (path / "checkpoints").mkdir(exist_ok=True)
            (path / "checkpoints").chmod(0o700)
    with atomic(path / "config.yaml", private=private) as partial:
        partial.write_text(to_yaml(config), encoding="utf-8")


def read_rows(path: Path) -> list[dict[str, Any]]:
    """The rows of `metrics.jsonl`, without any that a crash tore."""
    rows = []
    file = path / "metrics.jsonl"
    for line in file.read_bytes().splitlines() if file.exists() else []:
        try:
            rows.append(json.loads(line))
        except ValueError:
            continue
    return rows


def append_row(path: Path, row: dict[str, Any]) -> None:
    with writing(path / "metrics.jsonl"), (path / "metrics.jsonl").open("a", encoding="utf-8") as file:
        file.write(json.dumps(row) + "\n")


def rewind(path: Path, step: int, count: int | None = None) -> int:
    """Drop the rows after `step` and after the first `count`, which a resumed run logs again. Returns those left."""
    kept = [row for row in read_rows(path) if row["step"] <= step][:count]
    with atomic(path / "metrics.jsonl") as partial:
        partial.write_text("".join(json.dumps(row) + "\n" for row in kept))
    return len(kept)


def drop_test_tables(path: Path) -> None:
    """They are of a checkpoint that a resume may replace. `evaluations/` keeps them."""
    for kept in path.glob("evaluations/*/test_*.csv"):
        with suppress(OSError):
            if filecmp.cmp(kept, path / kept.name, shallow=False):
                (path / kept.name).unlink()


def write_tables(path: Path, tables: dict[str, list[list[Any]]]) -> None:
    """`val/confusion` goes to `val_confusion.csv`."""
    for name, rows in tables.items():
        with atomic(path / f"{name.replace('/', '_')}.csv") as partial:
            csv_rows(partial, rows)
