"""Downloads. Pooch retries them, and gives a file its name only once its digest is right."""

import shutil
import sys
from pathlib import Path

from filelock import FileLock

from ..errors import InputError
from ..runs.files import writing
from ..runs.terminal import notice

RETRIES = 2


def download(url: str, sha256: str, target: Path) -> Path:
    """Fetch `url` to `target`, unless that exists. A file that the user put there is taken as it is."""
    import pooch

    receipt = target.with_name(f".{target.name}.downloaded")

    def usable() -> bool:
        return target.exists() and (not receipt.exists() or pooch.file_hash(str(target)) == sha256)

    if usable():
        return target
    with writing(target, InputError):
        target.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(target.with_name(f".{target.name}.lock")):
            if not usable():
                if target.exists():
                    aside = target.replace(target.with_name(f"{target.name}.damaged"))
                    notice(f"{target} has changed since it was downloaded, and is now {aside.name}")
                receipt.unlink(missing_ok=True)
                fetch(url, sha256, target)
                receipt.touch()
                shutil.copymode(receipt, target)  # it began as a temporary file, which only its owner may read
    return target


def fetch(url: str, sha256: str, target: Path) -> None:
    import pooch
    from requests import RequestException

    print(f"downloading {url}", file=sys.stderr)
    pooch.get_logger().setLevel("WARNING")
    files = pooch.Pooch(target.parent, "", {target.name: sha256}, {target.name: url}, retry_if_failed=RETRIES)
    try:
        files.fetch(target.name, progressbar=sys.stderr.isatty())
        return
    except RequestException as error:
        answer = error.response
        cause = type(error).__name__ if answer is None else f"HTTP {answer.status_code} {answer.reason}"
    except ValueError:
        cause = "its digest is wrong"
    raise InputError(
        f"could not download {url} in {1 + RETRIES} tries ({cause})\n"
        f"get it elsewhere and put it at {target}, or give --data.path"
    )
