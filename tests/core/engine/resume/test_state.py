"""Under default settings a resume is exact, or it is refused."""

import multiprocessing
import threading

import pytest
import torch

import project
from project.core.engine.resume import loaders

from tests.helpers import assert_same_run, checkpoint, interrupted_in, stopped_at_every_step
from tests.plain import PLAIN, Data, Model, Points, Simple
from tests.stateful import Replaying, StatefulData

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:'set_vital' is deprecated"),
]

DATA = PLAIN | {"data": "tests.stateful.StatefulData"}
WORKERS = {"data.num_workers": 2, "trainer.limit_train_batches": 3}
PERSISTENT = WORKERS | {"data.persistent": True}
SCALING = DATA | {"model": "tests.stateful.Scaling", "data.kind": "scaled"}
CASES = {
    "own_objects": DATA
    | {
        "model": "tests.stateful.Replaying",
        "trainer.callbacks": ["tests.stateful.Annealing"],
        "data.kind": "curriculum",
    },
    "stream": DATA | {"model": "tests.stateful.Wrapping", "data.kind": "buffered"},
    "hook_and_persistent_workers": SCALING | PERSISTENT | {"data.num_workers": 1},
}
RARE = {
    **{kind: DATA | {"data.kind": kind} for kind in ("jittered", "counting", "torchdata", "torchdata_stream")},
    "hook": SCALING,
    "hook_and_workers": SCALING | WORKERS,
    "counting_workers": DATA | WORKERS | {"data.kind": "counting"},
    **{
        f"{kind}_{name}": DATA | workers | {"data.kind": kind}
        for kind in ("jittered", "curriculum", "buffered", "torchdata", "torchdata_stream")
        for name, workers in (("workers", WORKERS), ("persistent", PERSISTENT))
    },
}


@pytest.mark.parametrize("case", [*CASES, *(pytest.param(case, marks=pytest.mark.exhaustive) for case in RARE)])
def test_a_stop_at_every_step_changes_nothing(case):
    settings = (CASES | RARE)[case] | {"trainer.max_epochs": 2}
    whole = project.fit([], settings)
    stopped, stops = stopped_at_every_step(settings)
    assert stops >= 5
    assert_same_run(whole, stopped)


def test_a_large_replay_buffer_comes_back():
    settings = PLAIN | {"model": Replaying, "model.capacity": 25_000, "trainer.max_epochs": 1}
    with interrupted_in(2):
        project.fit([], settings | {"run_dir": "run"})
    assert_same_run(project.fit([], settings), project.resume("run"))


def test_a_notebook_may_pass_the_very_objects_that_were_stopped():
    def objects():
        torch.manual_seed(0)
        return {"model": Model(), "datamodule": StatefulData("curriculum")}

    settings = {key: value for key, value in PLAIN.items() if key.startswith("trainer")} | {"trainer.max_epochs": 2}
    whole, same = project.fit([], settings, **objects()), objects()
    assert_same_run(whole, stopped_at_every_step(settings, lambda: same)[0])


class Drawing(Simple):
    def __init__(self):
        super().__init__()
        self.weights = (1 + n / 9 for n in range(99))

    def loss(self, batch):
        return super().loss(batch) * next(self.weights)


def test_what_cannot_be_saved_is_said_once_and_refused(cli, capsys):
    with interrupted_in(3):
        project.fit([], PLAIN | {"model": Drawing, "run_dir": "run", "checkpoint_every": 1})
    assert "".join(capsys.readouterr()).count("model.weights (a generator) has changed") == 1
    message = cli("resume", "run", status=2)
    assert "model.weights" in message and "--inexact" in message
    assert project.Run("run").summary["status"] == "interrupted" and checkpoint("run")["global_step"] == 3
    cli("resume", "run", "--inexact")
    assert "model.weights" in project.Run("run").metadata["resumes"][-1]["inexact"][0]


class Machinery(Simple):
    """What a process has beside its state."""

    not_state = ("cache",)

    def __init__(self):
        super().__init__()
        self.lock, self.cache = threading.Lock(), iter(range(99))

    def on_train_start(self):
        self.file, self.shape = open("notes.txt", "a"), lambda x: x  # noqa: SIM115

    def loss(self, batch):
        with self.lock:
            print(next(self.cache), file=self.file, flush=True)
        return super().loss(self.shape(batch))


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_files_locks_and_declared_caches_raise_no_alarm(capsys):
    settings = PLAIN | {"model": Machinery, "trainer.max_epochs": 2}
    assert_same_run(project.fit([], settings), stopped_at_every_step(settings)[0])
    assert "has changed" not in "".join(capsys.readouterr())


def test_persistent_workers_that_count_are_refused():
    with interrupted_in(5):
        project.fit([], DATA | PERSISTENT | {"data.kind": "counting", "run_dir": "run"})
    with pytest.raises(project.InputError, match="Counting counts something inside its workers"):
        project.resume("run")
    assert not multiprocessing.active_children()


@pytest.mark.parametrize(
    "kind",
    [
        "buffered",
        *(pytest.param(kind, marks=pytest.mark.exhaustive) for kind in ("endless", "torchdata", "torchdata_stream")),
    ],
)
def test_a_stream_that_is_slow_to_read_is_set_by_its_own_state_only_if_that_is_right(kind, monkeypatch, capsys):
    monkeypatch.setattr(loaders, "READ_SECONDS", 0)
    monkeypatch.setattr(loaders, "BOOKMARK_SECONDS", 0)
    settings = (PLAIN if kind == "endless" else DATA) | {"data.kind": kind, "trainer.limit_train_batches": 4}
    settings["trainer.max_epochs"] = 2
    assert_same_run(project.fit([], settings), stopped_at_every_step(settings)[0])
    assert ("are read again" in "".join(capsys.readouterr())) == (kind in ("buffered", "torchdata_stream"))


def test_a_stream_that_is_slow_to_read_is_not_read_again(monkeypatch):
    monkeypatch.setattr(loaders, "READ_SECONDS", 0)
    monkeypatch.setattr(loaders, "BOOKMARK_SECONDS", 0)
    settings = PLAIN | {"data.kind": "endless", "trainer.max_steps": 31, "trainer.limit_val_batches": 0}
    with interrupted_in(30):
        project.fit([], settings | {"run_dir": "run"})
    read, original = [], Points.__getitem__
    monkeypatch.setattr(Points, "__getitem__", lambda self, index: read.append(index) or original(self, index))
    project.resume("run")
    assert len(read) <= 6 * 6


@pytest.mark.filterwarnings("ignore:Your `IterableDataset` has `__len__`")
def test_an_epoch_that_falls_short_of_its_length_is_reported(capsys):
    class Short(Points, torch.utils.data.IterableDataset):
        def __iter__(self):
            return map(self.__getitem__, range(12))

    class Lying(Data):
        def train_dataloader(self):
            return self.loader(Short())

    project.fit([], {"trainer.max_epochs": 2, "trainer.accelerator": "cpu"}, model=Simple, datamodule=Lying)
    assert "ended after 2 of 4 batches" in "".join(capsys.readouterr())
