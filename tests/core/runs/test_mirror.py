import itertools
import json
import os
import shutil
import signal
import stat
import sys
import threading
import time
from pathlib import Path

import fsspec
import pytest
from fsspec.implementations.local import LocalFileSystem
from fsspec.utils import infer_storage_options

import project
from project.core.runs import mirroring
from project.core.runs.mirror import Mirror

from tests import s3
from tests.helpers import CLI, assert_same_run, during_step, interrupted_in, run_process, until

pytestmark = pytest.mark.slow

PASSWORD = "hunter2-" * 2  # not spelled out, as a run stores this file
FIT = ["fit", "--config", "toy.yaml", "--checkpoint_every", 2]


class Store(LocalFileSystem):
    """`store://user:password@host/path` is a folder. It calls `hook` before each operation."""

    protocol = "store"
    hook = staticmethod(lambda operation, path: None)

    @classmethod
    def _strip_protocol(cls, path):
        return infer_storage_options(str(path))["path"]

    def ls(self, path, **options):
        self.hook("ls", path)
        return super().ls(path, **options)

    def _open(self, path, mode="rb", *args, **options):
        self.hook(mode, path)
        return super()._open(path, mode)

    def rm_file(self, path):
        self.hook("rm", path)
        super().rm_file(path)


@pytest.fixture
def url():
    fsspec.register_implementation("store", Store, clobber=True)
    return f"store://me:{PASSWORD}@host{Path.cwd()}/there"


@pytest.fixture
def hook(monkeypatch):
    return lambda function: monkeypatch.setattr(Store, "hook", staticmethod(function))


@pytest.fixture
def in_step(monkeypatch):
    """Training waits for each upload, so that the mirror passes through every checkpoint."""
    update, upload, done = mirroring.Uploader.update, mirroring.Uploader._upload, threading.Semaphore(0)
    monkeypatch.setattr(mirroring.Uploader, "update", lambda *args, **last: (update(*args, **last), done.acquire()))
    monkeypatch.setattr(mirroring.Uploader, "_upload", lambda *args: (upload(*args), done.release())[0])


@pytest.fixture(scope="module")
def finished():
    return {}


@pytest.fixture
def whole(finished):
    """The unbroken run."""
    if not finished:
        finished["run"] = project.fit("toy.yaml", {"run_dir": "whole", "checkpoint_every": 2})
    return finished["run"]


def fit(folder, url, **overrides):
    return project.fit("toy.yaml", {"run_dir": folder, "mirror": url, "checkpoint_every": 2} | overrides)


def content(folder):
    files = [file for file in Path(folder).rglob("*") if file.is_file()]
    return {str(file.relative_to(folder)): file.read_bytes() for file in files}


def visible(folder):
    return {name: data for name, data in content(folder).items() if not name.startswith(".")}


def down(operation, path):
    raise ConnectionError(f"no route to store://me:{PASSWORD}@host, with {PASSWORD}")


@pytest.mark.exhaustive
def test_the_mirror_is_a_whole_run_at_every_moment_of_every_upload(cli, url, hook, in_step, whole):
    moments = []

    def lose_the_machine(operation, path):
        if operation in ("wb", "rm"):
            moments.append(shutil.copytree("there", f"moment-{len(moments)}"))
        if operation == "wb":  # or within the file
            moments.append(shutil.copytree("there", f"moment-{len(moments)}"))
            Path(moments[-1], Path(path).relative_to(Path("there").absolute())).write_text('{"number": 7, "ver')

    hook(lose_the_machine)
    assert_same_run(fit("first", url), whole)
    hook(lambda *_: None)
    by_manifest = {}
    for moment in moments:
        mirroring.consult(Path(f"{moment}-run"), {"mirror": moment})
        manifest = Mirror(moment).read()
        fetched = visible(f"{moment}-run")
        assert by_manifest.setdefault(manifest and manifest.number, (fetched, []))[0] == fetched
        by_manifest[manifest and manifest.number][1].append(moment)
    assert len(by_manifest) >= 8
    for number, (_, alike) in by_manifest.items():
        moment = alike[-1]  # its upload is all but done, and its next manifest is torn
        cli(*FIT, "--run_dir", f"new-{number}", "--resume", "--mirror", f"file://{Path(moment).absolute()}")
        assert_same_run(f"new-{number}", whole)
        manifest = Mirror(moment).read()
        assert manifest.version.step == 10
        assert {file.name for file in Path(moment, "files").iterdir()} == {f.digest for f in manifest.files.values()}


def test_half_of_a_file_is_uploaded_again(url):
    run = fit("first", url)
    largest = max(Path("there/files").iterdir(), key=lambda file: file.stat().st_size)
    largest.write_bytes(largest.read_bytes()[:100])
    project.resume(run)
    assert visible(project.resume("second", {"mirror": url})) == visible(run)


def test_a_run_goes_on_from_s3_on_a_new_machine(cli, refused, whole):
    with s3.bucket() as bucket:
        words = [*FIT, "--run_dir", "run", "--resume", "--mirror", f"{bucket}/a run [1]"]
        for step in (3, 7):
            with interrupted_in(step):
                project.resume("run", {"mirror": words[-1]}) if step > 3 else fit("run", words[-1])
            shutil.rmtree("run")
        assert "from step 7" in cli(*words)
        assert_same_run("run", whole)
        before = visible("run")
        shutil.rmtree("run")
        assert "has finished" in cli(*words) and visible("run") == before
        assert "holds another run" in refused(*FIT, "--mirror", words[-1])


@pytest.mark.exhaustive
@pytest.mark.parametrize("devices", [1, 2])
def test_processes_that_are_killed_and_lose_their_disk_end_as_an_unbroken_run(devices):
    words = [*CLI, *FIT, "--trainer.callbacks+", "tests.toy.Fault", "--trainer.max_steps", 300]
    words += ["--trainer.devices", devices, "--data.batch_size", 8 // devices]
    assert run_process(*words, "--run_dir", "whole").returncode == 0
    with s3.bucket() as bucket:
        for fault in (f"group 120 {signal.SIGKILL}", f"group 200 {signal.SIGTERM}", "0 -1"):
            shutil.rmtree("run", ignore_errors=True)
            done = run_process(*words, "--run_dir", "run", "--resume", "--mirror", f"{bucket}/run", FAULT=fault)
    assert done.returncode == 0 and "from step 200" in done.stdout, done.stderr
    assert_same_run("run", "whole")


def test_a_store_that_is_down_is_reported_once_and_brought_up_to_date_later(url, hook, whole, capsys):
    hook(down)
    run = fit("run", url)
    said = capsys.readouterr().err
    assert said.count("cannot be written (no route to") == 1 and "keep this disk" in said and PASSWORD not in said
    assert_same_run(run, whole)
    hook(lambda *_: None)
    project.resume(run)
    assert visible(project.resume("new", {"mirror": url})) == visible(run)
    assert not list(Path("run/.mirror/scratch").iterdir())


def test_a_store_that_comes_back_gets_the_last_checkpoint_without_waiting_for_the_next(url, hook, monkeypatch, capsys):
    def come_back():
        until(lambda: "cannot be written" in capsys.readouterr().err, 30)
        hook(lambda *_: None)
        until(lambda: "works again, and has step 4" in capsys.readouterr().err, 30)

    monkeypatch.setattr(mirroring, "RETRY_SECONDS", 0.05)
    hook(down)
    with during_step(5, come_back):
        fit("run", url)
    assert "keep this disk" not in capsys.readouterr().err


def test_a_store_that_hangs_does_not_hold_up_the_run(url, hook, whole, monkeypatch, capsys):
    released = threading.Event()
    hook(lambda *_: (released.wait(), down(*_)))
    for name in ("ASK_SECONDS", "SILENT_SECONDS", "SLOW_SECONDS"):
        monkeypatch.setattr(mirroring, name, 0)
    try:
        with during_step(10, lambda: held.extend(Path("run/.mirror/scratch").iterdir())):
            held = []
            assert_same_run(fit("run", url), whole)
    finally:
        released.set()
    said = capsys.readouterr().err
    assert said.count("is slow") == 1 and "keep this disk" in said
    assert len(held) == 2  # the one on its way, and the newest


def test_a_slow_upload_has_the_files_as_they_were_at_its_checkpoint(url, hook, whole):
    trained, copies = threading.Event(), []

    def slow(operation, path):
        if operation == "wb" and Path("there/manifest-1.json").exists():
            trained.wait()
        if operation == "rm" and not copies:
            copies.append(shutil.copytree("there", "early"))

    def wait_for_the_first():
        until(Path("there/manifest-1.json").exists)
        time.sleep(0.1)

    hook(slow)
    with during_step(2, wait_for_the_first), during_step(10, trained.set):
        fit("run", url)
    mirroring.consult(Path("new"), {"mirror": "early"})
    assert project.Run("new").summary["step"] == Mirror("early").read().version.step < 10
    assert_same_run(project.resume("new", {"mirror": "early"}), whole)


def test_without_the_store_a_new_machine_does_not_start_from_nothing(refused, url, hook):
    hook(down)
    message = refused(*FIT, "--run_dir", "run", "--resume", "--mirror", url)
    assert "no telling" in message and PASSWORD not in message and not Path("run").exists()


def test_another_runs_mirror_is_never_overwritten(refused, url, hook, capsys):
    fit("first", url)
    before = content("there")
    assert "holds another run" in refused(*FIT, "--mirror", url)
    assert "cannot change" in refused(*FIT, "--run_dir", "b", "--resume", "--mirror", url, "--seed_everything", 1)
    calls = itertools.count()
    hook(lambda *args: next(calls) or down(*args))  # just while the run starts
    fit("second", url, **{"trainer.max_steps": 12})
    assert "holds another run" in capsys.readouterr().err
    assert "holds another run" in refused("resume", "second")
    assert content("there") == before


def test_an_old_disk_catches_up_and_a_fork_is_refused(cli, refused, url, whole):
    with interrupted_in(3):
        fit("old", url)
    shutil.copytree("old", "fork")
    with interrupted_in(7):
        project.resume("new", {"mirror": url})
    time.sleep(1)  # starts are told apart by their times
    cli("resume", "fork", "--mirror", "null")
    assert "gone on elsewhere, to step 7" in refused("resume", "fork", "--mirror", url)
    assert "has finished" in cli("resume", "fork")
    assert "from step 7" in cli("resume", "old")
    assert_same_run("old", whole)


def test_a_machine_that_was_given_up_for_lost_leaves_the_mirror_to_its_successor(url, in_step, capsys):
    def taken_over():
        (file,) = Path("there").glob("manifest-*")
        manifest = json.loads(file.read_text())
        manifest["version"]["starts"].append("later")
        file.write_text(json.dumps(manifest))
        before.update(content("there"))

    before = {}
    with during_step(5, taken_over):
        fit("run", url)
    assert content("there") == before and "gone on elsewhere" in capsys.readouterr().err


def test_a_mirror_that_is_deleted_during_the_run_is_filled_again(url, in_step):
    with during_step(3, lambda: shutil.rmtree("there")):
        run = fit("run", url)
    assert visible(project.resume("new", {"mirror": url})) == visible(run)


def test_files_that_are_not_ours_are_left_alone(refused, url):
    for name in ("there/files/notes.txt", "there/manifest.json", "taken/data.json"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text("mine")
    fit("run", url)
    assert "would overwrite" in refused(*FIT, "--run_dir", "taken", "--resume", "--mirror", url)
    assert [*content("there").values(), *content("taken").values()].count(b"mine") == 3


@pytest.mark.parametrize("damage, message", [("file", "damaged"), ("manifest", "damaged"), ("name", "outside")])
def test_a_damaged_mirror_is_refused_and_leaves_no_run(refused, url, damage, message):
    fit("run", url)
    (manifest,) = Path("there").glob("manifest-*")
    if damage == "file":
        file = Path("there/files", Mirror(url).read().files["checkpoints/last.ckpt"].digest)
        file.write_bytes(file.read_bytes()[::-1])
    else:
        manifest.write_text(manifest.read_text().replace('"data.json"', '"../x"' if damage == "name" else "?"))
    assert message in refused(*FIT, "--run_dir", "new", "--resume", "--mirror", url)
    assert not visible("new") and not Path("x").exists()


def test_the_password_is_in_no_output_and_in_no_file_but_the_owners_note(cli, url, monkeypatch, capsys):
    words = [*map(str, FIT), "--run_dir", "run", "--mirror", url, "--wandb.mode", "offline"]
    monkeypatch.setattr(sys, "orig_argv", ["python", *words])
    monkeypatch.setattr(sys, "argv", ["cli", *words])
    script = Path("run/code/script.py")
    with during_step(1, lambda: script.write_text(f"MIRROR = {url!r}")):
        assert PASSWORD not in cli(*words)
    script.unlink()
    assert [name for name, data in content(".").items() if PASSWORD.encode() in data] == ["run/.mirror/url"]
    assert not Path("run/.mirror/url").stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO)
    assert any(name.endswith(".wandb") for name in Mirror(url).read().files)


def test_no_copy_is_more_readable_than_its_source():
    with during_step(1, lambda: Path("run/private.txt").touch(0o600)):
        fit("run", "there")
    project.resume("new", {"mirror": "there"})
    assert [stat.S_IMODE(os.stat(name).st_mode) for name in ("there/files", "new/private.txt")] == [0o700, 0o600]


@pytest.mark.parametrize(
    "given, message",
    [
        (f"s4://me:{PASSWORD}@bucket/run", "Protocol not known"),
        (f"file://me:{PASSWORD}@host/run", "part of its path"),
        (f"memory://me:half/{PASSWORD}@bucket/run", "part of its path"),
        (f"memory://bucket/run?sig={PASSWORD}", "part of its path"),
        ("run/inside", "lies in the run folder"),
    ],
)
def test_a_url_that_cannot_work_is_refused_before_anything_is_written(refused, given, message):
    said = refused(*FIT, "--run_dir", "run", "--mirror", given)
    assert message in said and PASSWORD not in said and "half" not in said
    assert not Path("run").exists()


@pytest.mark.exhaustive
def test_runs_that_only_measure_leave_the_mirror_alone(cli):
    cli("check", "--config", "toy.yaml", "--mirror", "there")
    assert not Path("there").exists()


@pytest.mark.exhaustive
def test_each_trial_of_a_sweep_has_a_mirror_of_its_own(cli, refused):
    words = ["sweep", "--config", "toy.yaml", "--grid", "model.optimizer.lr=0.1,0.2", "--mirror", "there"]
    for folder in ("first", "second"):
        cli(*words, "--run_dir", f"{folder}/sweep")
    trials = [trial.name for trial in Path("there").iterdir()]
    assert len(trials) == 2
    for trial in trials:
        assert project.Run(f"first/sweep/{trial}").metadata == project.Run(f"second/sweep/{trial}").metadata
    assert "no search" in refused(*words, "--run_dir", "third", "--search", 2)
