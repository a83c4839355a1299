"""Sizes that are refused before the memory or the disk runs out."""

import shutil
from pathlib import Path

import psutil
from tqdm import tqdm

from ..errors import InputError

MAX_CLASSES = 1_000_000
MAX_EXPANSION = 250  # text packs about 4 to 1, and bitmaps seldom 50 to 1
ANY_EXPANSION = 10**9  # bytes up to which that ratio does not matter


def in_bytes(size: int) -> str:
    return tqdm.format_sizeof(size, "B")


def at_most(maximum: int, **settings: int | None) -> None:
    for name, value in settings.items():
        if value is not None and value > maximum:
            raise InputError(f"{name} must be at most {maximum:,}, not {value:,}")


def fits_memory(size: int, what: str, fix: str) -> None:
    total = psutil.virtual_memory().total
    if size > total:
        raise InputError(f"{what} would take {in_bytes(size)} of memory, and there is {in_bytes(total)}; {fix}")


def fits_disk(size: int, folder: Path, what: str) -> None:
    free = shutil.disk_usage(folder).free
    if size > free:
        raise InputError(
            f"{what} would take {in_bytes(size)} of disk, and {folder.parent} has {in_bytes(free)} free; "
            "make room, or set PROJECT_DATA_DIR to a larger disk"
        )


def check_expansion(archive: Path, size: int) -> None:
    """Refuse a compressed file that holds far more than real data does. `size` is its bytes, or those seen so far."""
    if size > ANY_EXPANSION and size > MAX_EXPANSION * archive.stat().st_size:
        raise InputError(
            f"{archive} expands to {in_bytes(size)} or more, above the limit of {MAX_EXPANSION} times its size; "
            "if it is sound, unpack it yourself"
        )
