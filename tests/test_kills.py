import re
import sys

import pytest

from tests.helpers import run_process


@pytest.mark.exhaustive
def test_runs_that_are_stopped_at_random_moments_end_bit_identical():
    done = run_process(sys.executable, "-m", "benchmarks.kills", "--stops=6")
    assert re.search(r"\b([1-9]) of \1 runs bit-identical", done.stdout), done.stdout + done.stderr
