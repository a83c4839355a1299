"""A copy of a run at an fsspec URL, which is whole at every moment and needs neither a lock nor a rename.

`files/` has each file under its SHA-256. A numbered manifest gives them their names, and is written once all of them
are there. The highest manifest that can be read is the run; what it does not name is deleted afterwards.
"""

import hashlib
import json
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, Self
from urllib.parse import unquote

import fsspec
from fsspec.core import split_protocol
from fsspec.implementations.local import LocalFileSystem

from ..errors import InputError
from .folder import RunFolder
from .redaction import HIDDEN, redacted_text, secrets_in

BLOCK = 16 * 2**20  # bytes in one transfer
MANIFEST, DIGEST = re.compile(r"manifest-(\d+)\.json"), re.compile(r"[0-9a-f]{64}")
LOGIN = re.compile(r"://[^/:@]*(:(?!\d+/).+@)")


class Stored(NamedTuple):
    digest: str
    size: int
    mode: int


@dataclass(frozen=True)
class Version:
    """Which run a folder or a mirror holds, and how far it has come."""

    run: str
    starts: list[str]  # the times of its first start and of each resume
    step: int

    @classmethod
    def of(cls, run: RunFolder, step: int | None = None) -> Self:
        metadata = run.metadata
        starts = [start["started"] for start in (metadata, *metadata["resumes"])]
        return cls(f"{metadata['wandb_id']} of {starts[0]}", starts, run.summary["step"] if step is None else step)

    def leads_to(self, other: "Version") -> bool:
        """Whether `other` is this or has gone on from it, so that nothing is lost when it takes this one's place."""
        return self.run == other.run and self.starts == other.starts[: len(self.starts)] and self.step <= other.step


@dataclass(frozen=True)
class Manifest:
    number: int
    version: Version
    files: dict[str, Stored]  # by their paths in the run folder


def digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class Mirror:
    """Making one checks the URL, and connects to nothing. As text, it is the URL without its credentials."""

    def __init__(self, url: str) -> None:
        self.url = url
        self.secrets = {form for secret in secrets_in(url) for form in (secret, unquote(secret))}
        login = LOGIN.search(url)
        self.password = login[1] if login else ""  # with the signs around it
        *_, last = parts = url.split("::")
        try:
            kinds = [fsspec.get_filesystem_class(split_protocol(part)[0] or "file") for part in parts]
        except (ImportError, ValueError) as error:
            raise InputError(f"the mirror {self} cannot be used: {self.explain(error)}") from None
        try:
            place = kinds[-1]._strip_protocol(last)
        except ValueError:  # whose text may quote a part of the password
            raise InputError(f"the mirror {self} is no valid URL; in a password, write / as %2F") from None
        if login and self.password in place or "?" in place and redacted_text(place) != place:
            raise InputError(
                f"the mirror {self} would take its credentials for a part of its path; "
                "leave them out, and set the store's own variables, such as AWS_SECRET_ACCESS_KEY"
            )
        self.local = kinds == [LocalFileSystem]
        if self.local:
            self.url = place  # absolute, as the run may go on from another working directory

    def __str__(self) -> str:
        return redacted_text(self.without_password(self.url), self.secrets)

    def without_password(self, text: str) -> str:
        return text.replace(self.password, f":{HIDDEN}@") if self.password else text

    def explain(self, error: BaseException) -> str:
        text = redacted_text(self.without_password(str(error)), self.secrets)
        return " ".join(text.split())[:300] or type(error).__name__

    @cached_property
    def _connection(self) -> tuple[fsspec.AbstractFileSystem, str]:
        store, root = fsspec.url_to_fs(self.url, skip_instance_cache=True)
        return store, root.rstrip("/")

    def disconnect(self) -> None:
        """After a failure, as FTP and SFTP do not connect again by themselves."""
        vars(self).pop("_connection", None)

    def _sizes(self, folder: str = "") -> dict[str, int]:
        store, root = self._connection
        store.invalidate_cache()
        try:
            return {PurePosixPath(entry["name"]).name: entry["size"] for entry in store.ls(root + folder, detail=True)}
        except FileNotFoundError:
            return {}

    def _numbers(self) -> list[int]:
        return sorted(int(match[1]) for name in self._sizes() if (match := MANIFEST.fullmatch(name)))

    def read(self) -> Manifest | None:
        """None if the mirror holds no run."""
        store, root = self._connection
        numbers = self._numbers()
        for number in reversed(numbers):
            text = store.cat_file(f"{root}/manifest-{number}.json")
            with suppress(ValueError, LookupError, TypeError, AttributeError):  # a lost machine may leave half of one
                content: dict[str, Any] = json.loads(text)
                files = {name: Stored(*stored) for name, stored in content["files"].items()}
                return Manifest(number, Version(**content["version"]), files)
        if numbers not in ([], [1]):
            raise InputError(f"the manifest of the mirror {self} is damaged; restore it, or give another --mirror")
        return None

    def check(self, there: Manifest | None, ours: Version | None) -> None:
        """Refuse unless `ours`, which is None for a run that has not begun, may replace what is `there`."""
        if not there or ours and there.version.leads_to(ours):
            return
        if ours and ours.run == there.version.run:
            raise InputError(
                f"the mirror {self} holds this run as it has gone on elsewhere, to step {there.version.step:,}; "
                "to go on from there, move the run folder away; to go on from here, give another --mirror"
            )
        raise InputError(
            f"the mirror {self} holds another run, at step {there.version.step:,}; give another --mirror, "
            "or go on with that run: --resume, with a --run_dir that is empty"
        )

    def write(self, version: Version, files: Mapping[str, Path | Stored], beat: Callable[[], None]) -> Manifest:
        """Upload the files that are not stored yet. `beat` is called whenever the store has taken something."""
        store, root = self._connection
        self.check(self.read(), version)
        present = self._sizes("/files")
        if not present:
            store.makedirs(f"{root}/files", exist_ok=True)
            if self.local:
                store.chmod(f"{root}/files", 0o700)  # whatever keeps others from the run folder does not hold here
        named = {}
        for name, file in files.items():
            stored = file
            if not isinstance(stored, Stored):
                stored = Stored(digest_of(stored), stored.stat().st_size, stored.stat().st_mode & 0o777)
            if present.get(stored.digest) != stored.size:  # half of a file has the name too
                if isinstance(file, Stored):
                    raise FileNotFoundError(f"{name} has been deleted there")
                with file.open("rb") as source, store.open(f"{root}/files/{stored.digest}", "wb", BLOCK) as target:
                    while block := source.read(BLOCK):
                        target.write(block)
                        beat()
                present[stored.digest] = stored.size
            named[name] = stored
            beat()

        before = self.read()  # again, as that may have taken long
        self.check(before, version)
        manifest = Manifest(before.number + 1 if before else 1, version, named)
        store.pipe_file(f"{root}/manifest-{manifest.number}.json", json.dumps(asdict(manifest)).encode())
        beat()
        unused = [f"manifest-{number}.json" for number in self._numbers() if number < manifest.number]
        used = {stored.digest for stored in named.values()}
        for name in unused + [f"files/{name}" for name in present.keys() - used if DIGEST.fullmatch(name)]:
            store.rm_file(f"{root}/{name}")
            beat()
        return manifest

    def download(self, stored: Stored, path: Path, advance: Callable[[int], object]) -> None:
        store, root = self._connection
        with store.open(f"{root}/files/{stored.digest}", "rb", BLOCK) as source, path.open("wb") as target:
            path.chmod(stored.mode & 0o777)
            while block := source.read(BLOCK):
                advance(target.write(block))
            target.flush()
            os.fsync(target.fileno())
        if digest_of(path) != stored.digest:
            raise OSError("its content is damaged")
