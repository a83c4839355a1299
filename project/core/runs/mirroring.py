"""Keeps a run's mirror up to date while it trains, and brings the run back from it."""

import os
import shutil
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from stat import S_IRGRP, S_IROTH, S_ISREG

from filelock import FileLock

from ..errors import InputError
from ..settings.compose import Settings, Source, compose, flatten
from . import folder as runs
from .files import atomic, writing
from .mirror import Manifest, Mirror, Stored, Version, digest_of
from .terminal import command, near, notice, progress

OWN = ".mirror"  # in the run folder, for its owner only: the URL, and the files on their way up or down
NOTED = f"{OWN}/url"  # not in config.yaml, which is shared, and from which other runs start
# Locks and partial files, what belongs to one machine or cluster, and what W&B has uploaded or only logs.
LEFT_OUT = (".*", "*/.*", "job.*", "job_code", "job_history", "output.log", "wandb/run-*", "wandb/*log", "wandb/*/tmp")
CHECKPOINTS = ("checkpoints/best.ckpt", "checkpoints/last.ckpt")  # never changed in place, so a link holds them still
ASK_SECONDS = 10  # the longest that a run which could train waits for the store's first answer
SILENT_SECONDS = 60  # the longest wait for a silent store, where there is no training to get on with
SLOW_SECONDS = 10  # an upload is called slow if it has taken this long, and a checkpoint is skipped for it
RETRY_SECONDS = 5


def mirror_for(path: Path, settings: Settings) -> Mirror | None:
    """The one that the settings name. If they are silent, the one with which the run in `path` last trained."""
    noted = path / NOTED
    url = settings.get("mirror", noted.read_text(encoding="utf-8") if os.path.isfile(noted) else None)
    mirror = Mirror(str(url)) if url else None
    if mirror and mirror.local and Path(mirror.url).resolve().is_relative_to(path.resolve()):
        raise InputError(f"the mirror {mirror} lies in the run folder, and would be lost with it; pick another place")
    return mirror


def ask(mirror: Mirror, seconds: float) -> Manifest | None:
    """Read the manifest in a thread, as a store's client may wait for ever."""
    answer: Future[Manifest | None] = Future()

    def read() -> None:
        try:
            answer.set_result(mirror.read())
        except Exception as error:
            answer.set_exception(error)

    thread = threading.Thread(target=read, daemon=True)
    thread.start()
    thread.join(seconds)
    if not answer.done():
        raise TimeoutError(f"no answer in {seconds} s")
    return answer.result()


def consult(path: Path, settings: Settings, resuming: bool = True) -> Settings:
    """Before a run starts in `path`: refuse another run's mirror, and fetch its own if that has come further.

    Returns the setting `mirror` to go on with.
    """
    mirror = mirror_for(path, settings)
    if mirror:
        catch_up(mirror, path, resuming)
    return {"mirror": mirror and mirror.url}


def to_resume(path: Path, configs: Sequence[Source], overrides: Settings) -> tuple[runs.RunFolder, Settings]:
    """The run, from its mirror if that has come further, and its settings with these changes."""
    mirror = consult(path, compose(configs, overrides))
    run = runs.RunFolder(path)
    return run, compose(configs, overrides, flatten(run.config)) | mirror


def catch_up(mirror: Mirror, path: Path, resuming: bool) -> None:
    needed = resuming and not runs.holds_run(path)
    try:
        there = ask(mirror, SILENT_SECONDS if needed else ASK_SECONDS)
    except InputError:
        raise
    except Exception as error:
        if needed:
            raise InputError(
                f"the mirror {mirror} cannot be read ({mirror.explain(error)}), so there is no telling whether it "
                "holds the run; try again, or start anew with `fit`, without --resume"
            ) from None
        return  # the first upload looks again, and reports it
    if there and resuming:
        with writing(path, InputError):
            (path / OWN).mkdir(0o700, parents=True, exist_ok=True)
        with FileLock(path / OWN / "lock"):  # every rank comes here; the first fetches, and the others wait
            ours = Version.of(runs.RunFolder(path)) if runs.holds_run(path) else None
            if not ours or ours != there.version and ours.leads_to(there.version):
                return fetch(mirror, there, path)
            mirror.check(there, ours)
    else:
        mirror.check(there, None)


def fetch(mirror: Mirror, there: Manifest, path: Path) -> None:
    """Nothing in `path` changes until all files are down. It can be stopped at any moment, and done again."""
    wanted = {}
    for name, stored in there.files.items():
        target = path / name
        if not target.resolve().is_relative_to(path.resolve()):
            raise InputError(f"the mirror {mirror} names a file outside the run folder, {name!r}; it cannot be used")
        if not (target.is_file() and digest_of(target) == stored.digest):
            if target.exists() and not runs.holds_run(path):
                raise InputError(f"the mirror's run would overwrite {target}; give a --run_dir that is empty")
            wanted[name] = stored
    with ExitStack() as stack, writing(path, InputError):
        stack.callback(runs.lock(path).release)
        scratch = empty_scratch(path)
        with progress(f"fetching {mirror}", sum(stored.size for stored in wanted.values()), "B", quiet=True) as bar:
            for number, (name, stored) in enumerate(wanted.items()):
                try:
                    mirror.download(stored, scratch / str(number), bar.update)
                except Exception as error:
                    shutil.rmtree(scratch)
                    raise InputError(
                        f"{name} cannot be fetched from the mirror {mirror} ({mirror.explain(error)}); "
                        "see that the run trains nowhere else, and try again"
                    ) from None
        # The rows come before the checkpoint that counts them. Then what tells the version, and what makes it a run.
        late = [*CHECKPOINTS, "summary.json", "metadata.json", *([] if runs.holds_run(path) else ["config.yaml"])]
        downloads = {name: scratch / str(number) for number, name in enumerate(wanted)}
        shared = there.files["config.yaml"].mode & (S_IRGRP | S_IROTH)  # or it has secrets, and so have the checkpoints
        for name in [name for name in wanted if name not in late] + [name for name in late if name in wanted]:
            (path / name).parent.mkdir(0o777 if shared else 0o700, parents=True, exist_ok=True)
            downloads[name].replace(path / name)
    notice(f"{near(path)} has been fetched from the mirror {mirror}, at step {there.version.step:,}")


def empty_scratch(path: Path) -> Path:
    """For the holder of the run's lock. A process that was killed leaves its files there."""
    shutil.rmtree(path / OWN / "scratch", ignore_errors=True)
    (path / OWN).mkdir(0o700, exist_ok=True)
    (path / OWN / "scratch").mkdir(exist_ok=True)
    return path / OWN / "scratch"


def mirrored_files(folder: Path, prefix: str = "") -> Iterator[tuple[str, os.stat_result]]:
    for entry in os.scandir(folder):
        name = prefix + entry.name
        if any(fnmatch(name, pattern) for pattern in LEFT_OUT):
            continue
        if entry.is_dir(follow_symlinks=False):
            yield from mirrored_files(folder / entry.name, f"{name}/")
        elif S_ISREG((status := entry.stat(follow_symlinks=False)).st_mode):
            yield name, status


Stamp = tuple[int, int, int]  # a file's inode, size and time, by which it is known to be unchanged


@dataclass
class Snapshot:
    """The run folder as it was at one moment. Files that the mirror lacks are held in `folder`."""

    version: Version
    files: dict[str, Path | Stored]
    stamps: dict[str, Stamp]
    folder: Path

    def discard(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


class Uploader:
    """Training only takes snapshots. A thread uploads the newest one, and tries again until the store takes it."""

    def __init__(self, mirror: Mirror, path: Path, step: int) -> None:
        """For the holder of the run's lock. `step` is that of the last checkpoint."""
        self.mirror, self.path, self.step = mirror, path, step
        with writing(path):
            self.scratch = empty_scratch(path)
        with atomic(path / NOTED) as partial:
            partial.touch(0o600)
            partial.write_text(mirror.url, encoding="utf-8")
        self.uploaded: dict[tuple[str, Stamp], Stored] = {}
        self.waiting: Snapshot | None = None
        self.closing = False
        self.changed = threading.Condition()  # guards the last two
        self.began = self.heard = time.monotonic()  # the latest upload, and the store's latest answer
        self.said_slow = False
        self.fault = ""  # why the latest attempt failed
        self.thread = threading.Thread(target=self._work, daemon=True)
        self.thread.start()

    def update(self, step: int, last: bool = False) -> None:
        """Call this while the folder is a whole run, whose last checkpoint is of `step`."""
        self.step = step
        try:
            snapshot = self._snapshot()
        except OSError as error:
            return self._fail(f"the run's files cannot be copied for the mirror {self.mirror} ({error})")
        with self.changed:
            skipped, self.waiting, self.closing = self.waiting, snapshot, last
            self.changed.notify()
        if skipped:
            skipped.discard()
            seconds = time.monotonic() - self.began
            if seconds > SLOW_SECONDS and not self.said_slow:
                self.said_slow = True
                say(f"the mirror {self.mirror} is slow: an upload has taken {seconds:.0f} s, so it skips checkpoints")

    def close(self, wait: bool = True) -> None:
        """Upload the folder as it is now, for as long as the store takes something."""
        self.update(self.step, last=True)
        self._hear()
        taken = self.closing
        with self.changed:
            self.closing = True
            self.changed.notify()
        if not wait:
            return
        self.thread.join(1)
        if self.thread.is_alive():
            say(f"waiting for the mirror {self.mirror} to take step {self.step:,}")
        while self.thread.is_alive() and time.monotonic() - self.heard < SILENT_SECONDS:
            self.thread.join(1)
        if self.fault or self.thread.is_alive() or not taken:
            again = command("resume", near(self.path))
            say(f"the mirror {self.mirror} lacks the run's latest state, so keep this disk; to try again: {again}")

    def _snapshot(self) -> Snapshot:
        version, uploaded = Version.of(runs.RunFolder(self.path), self.step), self.uploaded
        snapshot = Snapshot(version, {}, {}, Path(tempfile.mkdtemp(dir=self.scratch)))
        try:
            for number, (name, status) in enumerate(mirrored_files(self.path)):
                stamp = snapshot.stamps[name] = (status.st_ino, status.st_size, status.st_mtime_ns)
                snapshot.files[name] = uploaded.get((name, stamp)) or self._hold(name, snapshot.folder / str(number))
        except OSError:
            snapshot.discard()
            raise
        return snapshot

    def _hold(self, name: str, held: Path) -> Path:
        if name in CHECKPOINTS:
            with suppress(OSError):  # not every file system has hard links
                held.hardlink_to(self.path / name)
                return held
        if self.mirror.password and name.startswith("code/"):  # a script may have the URL in it
            text = (self.path / name).read_bytes().decode(errors="surrogateescape")
            held.write_bytes(self.mirror.without_password(text).encode(errors="surrogateescape"))
        else:
            shutil.copyfile(self.path / name, held)
        shutil.copymode(self.path / name, held)
        return held

    def _work(self) -> None:
        snapshot, last_try = None, False
        while not last_try:
            with self.changed:
                self.changed.wait_for(lambda: self.waiting or self.closing, RETRY_SECONDS if snapshot else None)
                failed, last_try = snapshot, self.closing
                snapshot, self.waiting = self.waiting or failed, None
            if failed and failed is not snapshot:
                failed.discard()
            if snapshot and (self._upload(snapshot) or last_try):
                snapshot.discard()
                snapshot = None

    def _upload(self, snapshot: Snapshot) -> bool:
        self.began = time.monotonic()
        try:
            manifest = self.mirror.write(snapshot.version, snapshot.files, self._hear)
        except InputError as refusal:
            self._fail(str(refusal))
        except Exception as error:
            self.mirror.disconnect()
            self.uploaded = {}  # the store may have lost them
            self._fail(f"the mirror {self.mirror} cannot be written ({self.mirror.explain(error)})")
        else:
            self.uploaded = {(name, snapshot.stamps[name]): stored for name, stored in manifest.files.items()}
            if self.fault:
                say(f"the mirror {self.mirror} works again, and has step {snapshot.version.step:,}")
            self.fault = ""
        return not self.fault

    def _hear(self) -> None:
        self.heard = time.monotonic()

    def _fail(self, fault: str) -> None:
        if not self.fault:
            say(f"{fault}; the run goes on, and tries again")
        self.fault = fault


def say(message: str) -> None:
    with suppress(OSError):  # nobody may read the output any more
        notice(message)


def start_uploads(path: Path, url: str | None, step: int) -> Uploader | None:
    if not url:
        (path / NOTED).unlink(missing_ok=True)
        return None
    uploader = Uploader(Mirror(url), path, step)
    uploader.update(step)
    return uploader


def upload_finished(run: runs.RunFolder, url: str) -> None:
    """The store may have been down when the run ended, or may be a new one."""
    with FileLock(run.path / ".lock"):  # each rank of a job comes here
        Uploader(Mirror(url), run.path, run.summary["step"]).close()
