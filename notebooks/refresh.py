"""Run the notebooks, or those that are named, and store them with their outputs: `make notebooks`."""

import os
import re
import sys
import tempfile
from pathlib import Path

import nbformat
from nbclient import NotebookClient

HERE = Path(__file__).resolve().parent


def executed(path: Path, folder: Path) -> nbformat.NotebookNode:
    """The notebook, run in `folder`, with no trace of this machine or of the time of day in its metadata."""
    resources = {"metadata": {"path": folder}}
    options = dict(timeout=900, record_timing=False, coalesce_streams=True, store_widget_state=False)
    notebook = NotebookClient(nbformat.read(path, 4), resources=resources, **options).execute()
    notebook.metadata.language_info = {"name": "python"}
    text = re.sub(r"\\u001b\[[\d;]*m", "", nbformat.writes(notebook))  # a terminal's bold and colours
    places = {f"{folder.resolve()}/": "", os.environ["PROJECT_DATA_DIR"]: "data", f"{HERE.parent}/": ""}
    for place, short in places.items():
        text = text.replace(place, short)
    return nbformat.reads(text, 4)


if __name__ == "__main__":
    os.environ["PROJECT_DATA_DIR"] = os.path.abspath(os.environ.get("PROJECT_DATA_DIR") or HERE.parent / "data")
    os.environ["WANDB_MODE"] = "disabled"
    for path in map(Path, sys.argv[1:] or sorted(HERE.glob("*.ipynb"))):
        print(path.name, flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            nbformat.write(executed(path, Path(scratch)), path)
