import sys
from pathlib import Path
from types import ModuleType

import pytest

from project.core.runs.code import Code, parsed

SOURCE = "def f(a, b=1):\n    if a:\n        a += 1\n        b = [a, None]\n    return {**a, 1: b}\n"
EDITS = [
    ("b=1", "b=1.0"),
    ("b=1", "*, b=1"),
    ("+=", "-="),
    ("        b =", "    b ="),
    ("a, None", "None, a"),
    ("1: b", "b: 1"),
]


@pytest.mark.parametrize("old, new", EDITS)
def test_a_digest_follows_the_syntax_and_not_the_comments(old, new):
    commented = '"""About."""\n' + SOURCE.replace(":\n    if a:", ':  # why\n    "What."\n\n    if (a):')
    assert parsed(SOURCE.encode())[0] == parsed(commented.encode())[0] != parsed(SOURCE.replace(old, new).encode())[0]


def test_an_edit_counts_only_once_it_is_imported(monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    Path("edited.py").write_text(SOURCE)
    __import__("edited")
    before = Code.of([]).digests
    Path("edited.py").write_text(SOURCE.replace("+=", "-="))
    assert not Code.of([]).changed_from(before) and Code.of([]).files()["edited.py"][0] == SOURCE.encode()
    del sys.modules["edited"]
    __import__("edited")
    assert list(Code.of([]).changed_from(before)) == ["edited"]
    del sys.modules["edited"]


def test_of_a_notebook_it_has_the_classes_in_use_and_what_they_read(monkeypatch):
    monkeypatch.setitem(sys.modules, "__main__", main := ModuleType("__main__"))
    main.In = []

    def run(cell):
        main.In.append(cell)
        exec(cell, vars(main))
        return Code.of([main.Net()])

    first = run("import math\nWIDTH = 3\ndef g(): return math.pi * WIDTH\nclass Net:\n    def f(self): return g()\n")
    assert not run("class Unused: pass\nresults = 5").changed_from(first.digests)
    assert list(run("WIDTH = 4").changed_from(first.digests)) == ["__main__.WIDTH"]
    exec(first.contents()["__main__.py"][0], stored := {})
    assert stored["Net"]().f() == pytest.approx(9.42, abs=0.01)
