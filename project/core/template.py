"""What a project that `new` wrote knows of its template."""

import json
import tomllib
import zipfile
from collections.abc import Iterable
from pathlib import Path

from .settings.compose import PACKAGE, ROOT

RECORD = "template.json"  # in the package: the template's version, and the arguments of `new`
# Beside the package: a zip file of the project as the template last wrote it, which is the base of the next merge.
# With it, an upgrade needs the history of neither side. Its name has no ending, as people tell git to ignore *.zip.
BASE = ".template-base"


def template_version() -> str | None:
    """Such as `0.1.0+g6061213`. The template itself gives its release alone, and a copy of only its package None."""
    if (PACKAGE / RECORD).is_file():
        return json.loads((PACKAGE / RECORD).read_bytes())["version"]
    if (ROOT / "pyproject.toml").is_file():
        return tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8")).get("project", {}).get("version")
    return None


def pack_base(folder: Path, paths: Iterable[str]) -> None:
    """The same files give the same bytes, so that two people who make one upgrade do not clash."""
    with zipfile.ZipFile(folder / BASE, "w") as archive:
        for path in sorted(paths):
            member = zipfile.ZipInfo(path)
            member.external_attr = (0o755 if (folder / path).stat().st_mode & 0o100 else 0o644) << 16
            archive.writestr(member, (folder / path).read_bytes(), zipfile.ZIP_DEFLATED)


def unpack_base(file: Path, folder: Path) -> None:
    with zipfile.ZipFile(file) as archive:
        for member in archive.infolist():
            Path(archive.extract(member, folder)).chmod(member.external_attr >> 16)
