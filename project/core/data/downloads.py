"""Downloads. Pooch retries them, names a file only once its digest is right, and fetches a damaged one again."""

import sys
from pathlib import Path

from filelock import FileLock

from ..errors import InputError
from ..runs.files import writing

RETRIES = 2
DOWNLOADS = "downloads"


def download(url: str, sha256: str, own_copy: Path) -> Path:
    """`own_copy` as it is, if the user put a file there. Otherwise `url`, kept in downloads/ beside that place."""
    import pooch
    from requests import RequestException

    if own_copy.exists():
        return own_copy
    file = own_copy.parent / DOWNLOADS / own_copy.name
    if file.exists() and pooch.file_hash(str(file)) == sha256:  # before the lock, as the folder may be read-only
        return file
    files = pooch.Pooch(file.parent, "", {file.name: sha256}, {file.name: url}, retry_if_failed=RETRIES)
    with writing(file, InputError):
        file.parent.mkdir(parents=True, exist_ok=True)
        try:
            with FileLock(file.with_name(f".{file.name}.lock")):
                files.fetch(file.name, progressbar=sys.stderr.isatty())
        except RequestException as error:
            answer = error.response
            cause = type(error).__name__ if answer is None else f"HTTP {answer.status_code} {answer.reason}"
        except ValueError:
            cause = "its digest is wrong"
        else:
            file.chmod(
                file.parent.stat().st_mode & 0o666
            )  # it began as a temporary file, which only its owner may read
            return file
    raise InputError(
        f"could not download {url} in {1 + RETRIES} tries ({cause})\n"
        f"get it elsewhere and put it at {own_copy}, or give --data.path"
    )
