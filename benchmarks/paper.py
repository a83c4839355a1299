"""The tutorial from an idea to a paper's table, run as it is written."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from project.core.data.storage import existing
from project.core.settings.compose import ROOT

from benchmarks.timing import row, timed

PAGE = ROOT / "docs/tutorials/paper.md"


def follow(page: str, text: Path) -> None:
    """In the working directory. `text` stands for the download."""
    shutil.copytree(ROOT / "configs", "configs")
    Path("data").mkdir(exist_ok=True)
    shutil.copy(text, "data/enwik8_head.bin")
    for block in re.findall(r"(?s)```(?:python|yaml)\n(.*?)```", page):
        Path(block.split()[1]).write_text(block, encoding="utf-8")
    commands = "".join(re.findall(r"(?s)```bash\n(.*?)```", page))
    script = commands.replace("python ", f"{shlex.quote(sys.executable)} ")
    subprocess.run(["bash", "-ec", script], check=True, stdout=subprocess.DEVNULL)


def scores(markdown: str) -> dict[str, str]:
    return dict(re.findall(r"(?m)^\| (\w+) \| \**(\d[^|*]*)\** \|", markdown))


def rows() -> Iterator[str]:
    text = existing(Path(os.environ["PROJECT_DATA_DIR"], "enwik8_head.bin"), f"the file that {PAGE.name} makes")
    page = PAGE.read_text(encoding="utf-8")
    seconds = timed(lambda: follow(page, text))
    yield row("all the commands of the paper's tutorial", "", f"{seconds:.0f} s", "", "at most 600 s", seconds <= 600)
    now = scores(Path("results.md").read_text(encoding="utf-8"))
    for variant, shown in scores(page).items():
        yield row(f"test/bpb of {variant}, against the page", shown, now[variant], "", "", True)
