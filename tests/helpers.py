import functools
import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest import mock

import pytest
import torch
from matplotlib.figure import Figure

import project
from project.core.engine.checkpoint_io import read_checkpoint
from project.core.engine.cycle import Cycle
from project.core.runs.folder import RunFolder, read_rows
from project.core.settings.compose import compose

CLI = [sys.executable, "-m", "project.cli"]


def small(recipe, files, **overrides):
    """The overrides that make a recipe small, from tests/recipes/."""
    settings = compose(Path(__file__).parent / "recipes" / f"{recipe}.yaml")
    settings |= {"trainer.accelerator": "cpu", "trainer.precision": "32-true"}  # `auto` would depend on the CPU
    if "data.path" in settings:
        settings["data.path"] = str(files / Path(settings["data.path"]).name)
    if "model.network.pretrained" in settings:
        from tests.tiny_models import tiny  # a project without published models lacks this file

        settings["model.network.pretrained"] = str(tiny(settings["model.network.pretrained"][len("tiny_") :], files))
    return {"trainer.max_steps": 6} | settings | {"trainer.max_epochs": -1, "validate_every": 4} | overrides


def flags(settings):
    return [f"--{key}={value if isinstance(value, str) else json.dumps(value)}" for key, value in settings.items()]


def run_process(*words, timeout=240, **env):
    command = [str(word) for word in words]
    return subprocess.run(
        command, capture_output=True, text=True, env=os.environ | env, timeout=timeout, start_new_session=True
    )


def until(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def checkpoint(run, which="last"):
    return read_checkpoint(Path(run, "checkpoints", f"{which}.ckpt"), RunFolder(run).config["weights_only"])


def rows(run):
    return [{key: value for key, value in row.items() if not key.startswith("speed/")} for row in read_rows(Path(run))]


def assert_same_run(one, other):
    """Bit for bit."""
    for which in ("last", "best"):
        a, b = checkpoint(one, which), checkpoint(other, which)
        torch.testing.assert_close(a["state_dict"], b["state_dict"], rtol=0, atol=0)
        torch.testing.assert_close(*([each["state"] for each in c["optimizer_states"]] for c in (a, b)), rtol=0, atol=0)
    assert rows(one) == rows(other) != []
    a, b = (json.loads(Path(run, "summary.json").read_text()) for run in (one, other))
    assert all(a[key] == b[key] for key in ("status", "step", "final", "best", "best_step"))


def stopped_at_every_step(overrides, objects=dict, phase="step", config=()):
    """Ctrl-C in each step, or in each validation, and a resume with new objects. Returns the run and the stops."""
    hook = "on_train_batch_start" if phase == "step" else "on_validation_batch_end"
    original, seen = getattr(Cycle, hook), set()

    def signalling(cycle, trainer, *args, **kwargs):
        if phase == "step" or trainer.global_step not in seen and not trainer.sanity_checking:
            seen.add(trainer.global_step)
            cycle.request_stop()
        original(cycle, trainer, *args, **kwargs)

    with mock.patch.object(Cycle, hook, signalling), mock.patch.object(RunFolder, "plot", lambda run: Figure((1, 1))):
        for stops in range(100):
            with suppress(KeyboardInterrupt):
                if stops:
                    return project.resume("stopped", **objects()), stops
                return project.fit(config, overrides | {"run_dir": "stopped"}, **objects()), stops
    raise AssertionError("the run does not get on")


@contextmanager
def during_step(step, action):
    """Call `action` once, just before the first forward pass of a step."""
    original, done = Cycle.on_train_batch_start, []

    def on_train_batch_start(cycle, trainer, *args):
        original(cycle, trainer, *args)
        if trainer.global_step + 1 >= step and not done:
            done.append(True)
            action()

    with mock.patch.object(Cycle, "on_train_batch_start", on_train_batch_start):
        yield
    assert done


@contextmanager
def interrupted_in(step):
    with during_step(step, lambda: signal.raise_signal(signal.SIGINT)), pytest.raises(KeyboardInterrupt):
        yield


@contextmanager
def crashing_in(step):
    with during_step(step, lambda: 1 / 0), pytest.raises(ZeroDivisionError):
        yield


@contextmanager
def serving(folder, cut_short=False):
    """A web server on loopback. Yields its address and the list of the paths asked for."""
    asked = []

    class Handler(SimpleHTTPRequestHandler):
        def copyfile(self, source, target):
            asked.append(self.path)
            target.write(source.read(10 if cut_short else -1))

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", asked
        server.shutdown()


def wandb_records(run):
    """What the real client wrote offline, read back by the client."""
    records = []
    for file in sorted(Path(run).glob("wandb/offline-run-*/*.wandb")):
        read = run_process(sys.executable, "-m", "wandb", "leet", "inspect", "--json", file)
        assert read.returncode == 0, read.stderr
        records += [json.loads(line) for line in read.stdout.splitlines()]
    return records
