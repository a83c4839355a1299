import sys

import pytest

from project.core.commands import put_off

from tests.helpers import run_process

SCRIPT = """
import sys
from project.cli import main

assert main(["fit", "--config=toy.yaml", "--trainer.max_steps=1"]) == 0
assert not {"transformers", "scipy.signal"} & sys.modules.keys()

import scipy.signal, torchmetrics.functional.text.bert as bert
assert scipy.signal.convolve([1, 2], [1, 1]).tolist() == [1, 3, 2]
loader = bert.AutoTokenizer.from_pretrained
assert loader.__self__ is sys.modules["transformers"].AutoTokenizer
"""


@pytest.mark.exhaustive
def test_a_fit_imports_neither_library_and_both_work_afterwards():
    for name in ("scipy", "transformers"):
        pytest.importorskip(name)
    done = run_process(sys.executable, "-c", SCRIPT)
    assert done.returncode == 0, done.stderr


def test_a_library_that_is_really_used_meanwhile_is_the_real_one(monkeypatch):
    monkeypatch.setattr(put_off, "TAKEN", {"colorsys": ("hls_to_rgb",)})
    monkeypatch.delitem(sys.modules, "colorsys", raising=False)
    with put_off.unused_libraries_put_off():
        import colorsys

        assert isinstance(colorsys.hls_to_rgb, put_off.Later)
        assert colorsys.rgb_to_hsv(1, 0, 0) == (0, 1, 1)
    assert sys.modules["colorsys"] is not colorsys and sys.modules["colorsys"].hls_to_rgb(0, 0, 0) == (0, 0, 0)
