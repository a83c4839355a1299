# ruff: noqa: E402
import gc
import os
import re
import shutil
import socket
import sys
from pathlib import Path

# No test depends on what its machine happens to have. Lightning reads the rank as it is imported, so this comes first.
JOB = r"(SLURM|TORCHELASTIC|PET|MASTER|LOCAL|GROUP|ROLE|OMPI|PMIX?|LSB|JSM|KUBERNETES)_\w+|(NODE_)?RANK|WORLD_SIZE"
TOOLS = r"(WANDB|PL|JSONARGPARSE|SBATCH)_\w+"
TERMINAL = r"\w*COLOR\w*|TTY_\w+|TQDM_\w+"
for variable in list(os.environ):
    if re.fullmatch(f"{JOB}|{TOOLS}|{TERMINAL}", variable):
        del os.environ[variable]
os.environ.update(COLUMNS="120", LINES="50", OMP_NUM_THREADS="1", MKL_NUM_THREADS="1")
os.environ["no_proxy"] = f"127.0.0.1,localhost,{os.environ.get('no_proxy') or os.environ.get('NO_PROXY', '')}"

import pytest
import torch

from project.cli import main

from tests import made_up

SAMPLES = os.environ.get("PROJECT_DATA_DIR") and Path(os.environ["PROJECT_DATA_DIR"]).absolute()


def pytest_configure(config):
    if config.option.markexpr != "gpu":  # `make gpu` alone sees the GPUs
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    # Warnings are errors here, and a stock Trainer gives these on some machines only.
    for hint in ("The `srun` command is available", ".* available but not used", ".* does not have many workers"):
        config.addinivalue_line("filterwarnings", f"ignore:{hint}")


def pytest_collection_finish():
    gc.freeze()  # the collector need not walk the libraries' objects in every test


@pytest.fixture(scope="session")
def nowhere():
    """An address that the tests hold, and at which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch, nowhere):
    """Every test has a working directory of its own, one thread, and no W&B account."""
    before = dict(os.environ)
    monkeypatch.chdir(tmp_path)
    os.environ.update(PROJECT_DATA_DIR=str(tmp_path / "data"), NETRC=str(tmp_path / "netrc"))
    os.environ.update(WANDB_MODE="disabled", WANDB_ERROR_REPORTING="false")
    os.environ.update(WANDB_BASE_URL=nowhere, WANDB__STATS_COREWEAVE_METADATA_BASE_URL=nowhere)
    os.environ.update({f"WANDB_{kind}_DIR": str(tmp_path / ".wandb") for kind in ("CONFIG", "CACHE", "DATA")})
    os.environ["PYTHONPATH"] = str(Path(__file__).parents[1])
    torch.set_num_threads(1)
    for config in Path(__file__).parent.glob("*.yaml"):
        shutil.copy(config, tmp_path)
    yield
    if "wandb" in sys.modules:
        sys.modules["wandb"].teardown()  # the client keeps its settings and credentials for the whole process
    os.environ.clear()
    os.environ.update(before)


@pytest.fixture
def sample():
    """A real sample file by name."""

    def find(name):
        if not SAMPLES or not (SAMPLES / name).exists():
            pytest.skip(f"needs {name} under PROJECT_DATA_DIR")
        return SAMPLES / name

    return find


@pytest.fixture(scope="session")
def files(tmp_path_factory):
    """A folder of small made-up inputs in every format."""
    return made_up.write_all(tmp_path_factory.mktemp("files"))


@pytest.fixture
def cli(capsys):
    """Run a command in this process, check its exit status, and return what it printed."""

    def run(*words, status=0):
        capsys.readouterr()
        returned = main([str(word) for word in words])
        printed = capsys.readouterr()
        assert returned == status, printed.err
        return printed.err if status else printed.out

    return run


@pytest.fixture
def refused(cli):
    """Run a command on bad input, and return its short message."""

    def run(*words):
        before = set(Path().glob("runs/*"))
        message = cli(*words, status=2)
        assert len(message.splitlines()) <= 5 and "Traceback" not in message
        assert set(Path().glob("runs/*")) == before
        return message

    return run
