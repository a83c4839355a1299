"""A change in a private method of Lightning's could leave our override of it wrong, or dead, without any error."""

import ast
import hashlib
import inspect
import json
import textwrap
from pathlib import Path

import lightning as L
import pytest
import torch

from project.core.engine import internals
from project.core.settings.compose import PACKAGE

DIGESTS = Path(__file__).with_name("overridden.json")


def overrides():
    """For each method that replaces one of Lightning's: its name, ours and theirs. Hooks are there to be replaced."""
    classes = [kind for kind in vars(internals).values() if getattr(kind, "__module__", "") == internals.__name__]
    for kind in (kind for kind in classes if isinstance(kind, type) and not issubclass(kind, L.Callback)):
        for name, ours in vars(kind).items():
            owner = next((base for base in kind.__mro__ if "lightning" in base.__module__ and name in vars(base)), None)
            is_method = inspect.isfunction(ours) or isinstance(ours, property)
            if is_method and name != "__init__" and (owner or hasattr(getattr(ours, "fget", ours), "__override__")):
                assert owner, f"Lightning has no {name} any more"
                yield f"{owner.__name__}.{name}", *(getattr(each, "fget", each) for each in (ours, vars(owner)[name]))


def digest(function):
    """Without its docstring, comments and layout."""
    node = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    body = node.body[1:] if ast.get_docstring(node) else node.body
    words = [type(each).__name__ for part in body for each in ast.walk(part) if not isinstance(each, ast.Constant)]
    words += [getattr(each, "attr", getattr(each, "id", "")) for part in body for each in ast.walk(part)]
    return hashlib.sha256(
        " ".join([*inspect.signature(function).parameters, *filter(None, words)]).encode()
    ).hexdigest()[:12]


def test_every_override_is_marked():
    assert [name for name, ours, _ in overrides() if not hasattr(ours, "__override__")] == []


@pytest.mark.slow  # which keeps it from the lowest versions
def test_the_methods_that_are_overridden_are_as_they_were_read():
    known, now = json.loads(DIGESTS.read_text()), {name: digest(theirs) for name, _, theirs in overrides()}
    changed = {name: now.get(name) for name in known | now if known.get(name) != now.get(name)}
    assert not changed, f"set engine/internals.py against these methods, then put their digests into {DIGESTS.name}"


def test_no_other_module_uses_lightnings_private_names():
    trainer = L.Trainer(accelerator="cpu", logger=False)
    parts = [trainer, trainer.fit_loop, trainer.fit_loop.epoch_loop, trainer.validate_loop, L.LightningModule()]
    private = {name for part in [*parts, trainer.strategy] for name in dir(part) if name.startswith("_")}
    private = (private | {"fit_loop", "epoch_loop", "val_loop"}) - {*dir(torch.nn.Module()), "_run"}  # W&B has that too
    found = []
    for file in set(PACKAGE.rglob("*.py")) - {Path(internals.__file__)}:
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.ImportFrom) and "lightning" in (node.module or ""):
                found += [(file.name, each.name) for each in node.names if each.name.startswith("_")]
            elif isinstance(node, ast.Attribute) and node.attr in private and not node.attr.endswith("__"):
                found.append((file.name, node.attr))
    assert found == []
