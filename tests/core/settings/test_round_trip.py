"""A setting arrives as it was given, means what it means to stock LightningCLI, and reads back the same."""

import enum
import json
import random
import shlex
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal
from unittest import mock

import pytest
import torch
from jsonargparse import lazy_instance
from lightning import Callback, LightningModule
from lightning.pytorch.cli import LightningCLI
from torch import nn

import project
from project.core.commands.arguments import Parser
from project.core.engine.parts import construct_model
from project.core.settings.compose import compose, flatten, merge, nest
from project.core.settings.config import resolve
from project.core.settings.yaml_text import from_yaml, to_yaml
from project.core.sweeps.sweep import check_trial
from project.core.sweeps.variants import Base

from tests.helpers import checkpoint, interrupted_in
from tests.toy import Net

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")  # stock LightningCLI's


class Side(enum.Enum):
    LEFT = 1
    RIGHT = 2


@dataclass
class Window:
    size: int = 1
    step: int = 2
    names: dict[str, int] = field(default_factory=dict)


class Everything(LightningModule):
    def __init__(
        self,
        text: str = "",
        note: str | None = None,
        rate: float = 0.1,
        either: int | str = 0,
        sizes: list[int] = [1, 2],  # noqa: B006
        names: list[str] | None = None,
        pair: tuple[int, float] = (0, 0.0),
        members: set[int] | None = None,
        table: dict[str, float] | None = None,
        by_number: dict[int, str] | None = None,
        free: dict | None = None,
        anything: Any = None,
        untyped=None,
        side: Side = Side.LEFT,
        choice: Literal["on", "off", 3] = "on",
        where: Path | None = None,
        dtype: torch.dtype = torch.float32,
        window: Window = Window(),  # noqa: B008
        maybe: Window | None = None,
        layer: nn.Module = lazy_instance(nn.Dropout, p=0.25),  # noqa: B008
        layers: list[nn.Module] | None = None,
        heads: dict[str, nn.Module] | None = None,
        kind: type[nn.Module] = nn.ReLU,
        function: Callable[[float], float] | None = None,
        **more,
    ):
        given = dict(locals())
        super().__init__()
        self.given = {name: value for name, value in given.items() if name not in ("self", "__class__")}


MODEL = ["--model", f"{__name__}.Everything"]


def settings_of(words, base=None):
    parser = Parser("fit", None, settings=True)
    parser.add_config(required=False)
    args = parser.parse(words)
    return compose(args.config, args.overrides, base)


def stored(settings):
    """Through `config.yaml` and back, as `resume` reads it."""
    resolved = resolve(settings).settings
    again = resolve(flatten(from_yaml(to_yaml(nest(resolved))))).settings
    assert repr(again) == repr(resolved)
    return again


def given(settings):
    return construct_model(resolve(settings), None).given


def stock(words):
    with mock.patch.object(sys, "argv", ["main.py"]):
        return LightningCLI(args=[*words, "--trainer.logger=false"], run=False, seed_everything_default=0)


# Each line sets other parameters, as one parse takes a while.
AS_IN_STOCK = [
    """--model.text 1e3 --model.note '{name}' --model.rate -1e-3 --model.either 3 --model.pair '[1, 2]'
    --model.members '[2, 1]' --model.table '{"a.b": 1}' --model.by_number '{1: a}' --model.free '{1: 2}'
    --model.anything '{}' --model.untyped 1e-3 --model.side RIGHT --model.choice off --model.where a/b
    --model.dtype torch.bfloat16 --model.kind torch.nn.Tanh --model.function math.sqrt""",
    """--model.text no --model.note 2024-01-01 --model.either x --model.names '[a, "no", 2024-01-01]'
    --model.table '{a: 1, b: 2}' --model.table.c 3 --model.free '{class_path: a.B, lr: 1}' --model.choice 3
    --model.anything '{class_path: torch.nn.Tanh}' --model.untyped '{b: {x: 1}, a: null}' --model.rate .inf""",
    """--model.sizes+ 3 --model.sizes+ '[4, 5]' --model.names+ a --model.names+ 007 --model.window.step 5
    --model.window.names '{"a.b": 1}' --model.maybe '{size: 3}' --model.layer.inplace true
    --model.dict_kwargs.extra 7""",
    """--model.layers+ torch.nn.Dropout --model.layers.p 0.1 --model.init_args.layers+ torch.nn.Linear
    --model.layers.init_args.in_features 2 --model.layers.out_features 3 --model.layer torch.nn.ReLU
    --model.heads '{z: {class_path: torch.nn.Dropout, init_args: {p: 0.3}}, a: {class_path: torch.nn.Tanh}}'""",
    """--config first.yaml --config second.yaml --model.sizes+ 9 --model.free '{}' --model.layers.p 0.4""",
]
FIRST = """
model:
  init_args: {sizes: [7], table: {a: 1, b: 2}, free: {a: 1}, window: {size: 3}, untyped: {a: 1}, layers: [Tanh]}
"""
SECOND = """
model:
  init_args: {sizes+: [8], table: {c: 3}, window: {step: 4}, untyped: {b: 2}, layers+: [torch.nn.Dropout], note: 2024-01-01}
  dict_kwargs: {extra: {a.b: 1}}
"""


@pytest.mark.slow
@pytest.mark.parametrize("line", AS_IN_STOCK, ids=range(len(AS_IN_STOCK)))
def test_a_constructor_gets_what_lightning_cli_gives_it(line):
    Path("first.yaml").write_text(FIRST)
    Path("second.yaml").write_text(SECOND)
    Path("model.yaml").write_text(f"model: {MODEL[1]}")
    words = ["--config", "model.yaml", *shlex.split(line)]
    theirs = stock(joined(words))
    assert shown(given(stored(settings_of(words)))) == shown(theirs.model.given)


def joined(words):
    return [f"{name}={value}" for name, value in zip(words[::2], words[1::2], strict=True)]


def shown(arguments):
    """Equal only in the same types and the same order."""
    return {name: repr(value).replace("LazyInstance_", "") for name, value in arguments.items()}


def test_callbacks_add_up_as_in_lightning_cli():
    words = shlex.split("""--trainer.callbacks+ EarlyStopping --trainer.callbacks.monitor a --trainer.callbacks+ EarlyStopping
    --trainer.callbacks.monitor b --trainer.callbacks.patience 9""")
    ours = resolve(stored(settings_of(words))).instantiate("trainer").callbacks
    theirs = stock(MODEL + words).trainer.early_stopping_callbacks
    assert [(each.monitor, each.patience) for each in ours] == [(each.monitor, each.patience) for each in theirs]
    assert len(ours) == 2


def test_appending_to_one_item_or_to_false_makes_a_list():
    words = "--trainer.logger false --trainer.logger+ A --trainer.callbacks B --trainer.callbacks+ C"
    assert settings_of(shlex.split(words)) == {"trainer.logger": ["A"], "trainer.callbacks": ["B", "C"]}


def test_a_section_may_be_a_file_of_its_own():
    Path("parts").mkdir()
    Path("parts/model.yaml").write_text(f"class_path: {MODEL[1]}\ninit_args: {{rate: 3}}")
    Path("parts/all.yaml").write_text("model: model.yaml")
    Path("layer.yaml").write_text("class_path: torch.nn.Dropout\ninit_args: {p: 0.75}")
    for first in (["--model", "parts/model.yaml"], ["--config", "parts/all.yaml"]):
        words = [*first, "--model.text", "a", "--model.layer", "layer.yaml"]
        assert shown(given(stored(settings_of(words)))) == shown(stock(words).model.given)


def test_a_short_name_for_the_same_class_keeps_its_arguments():
    base = resolve({"optimizer": "torch.optim.SGD", "optimizer.lr": 0.5})
    assert resolve(merge(base, {"optimizer": "SGD"})) == base


def test_a_class_from_python_stands_for_its_path():
    settings = stored(compose([], {"model": Everything, "model.rate": 0.5, "model.kind": nn.Tanh}))
    assert settings["model"] == MODEL[1] and (given(settings)["rate"], given(settings)["kind"]) == (0.5, nn.Tanh)


class OddDefaults(LightningModule):
    def __init__(
        self,
        activation=nn.ReLU(),  # noqa: B008
        weights: torch.Tensor = torch.ones(2),  # noqa: B008
        device: torch.device = torch.device("cpu"),  # noqa: B008
        scale: Callable = lambda x: x,
        shape: Any = (1, 2),
        betas: tuple[float, float] = (0.5, 0.9),
    ):
        super().__init__()
        self.given = activation, weights, device, scale, shape, betas


def test_a_default_that_yaml_cannot_hold_stays_the_signatures():
    settings = stored({"model": f"{__name__}.OddDefaults", "trainer.callbacks": ["Timer"]})
    assert repr(given(settings)) == repr(OddDefaults().given)
    assert settings["model.betas"] == [0.5, 0.9] and "model.weights" not in settings


@pytest.mark.parametrize("value", [nn.GELU(), [lambda x: x]])
def test_an_object_that_no_config_can_hold_is_refused(value):
    with pytest.raises(project.InputError, match="model.activation cannot be a .* object"):
        resolve({"model": f"{__name__}.OddDefaults", "model.activation": value})


PIECES = [*"0123456789eE.+-_:#~*&!|>%@`'\",[]{}?= \t\n\\/é\x85\u2028\U0001f600", "null", "no", "0x", "2024-01-01", "<<"]
KNOWN_TO_BE_HARD = ["12345e67", "#1", "007", "---", "&a", "", "a: b", "on", "[wip]", '{"a": 1}']


def any_text(rng):
    return "".join(rng.choices(PIECES, k=rng.randint(0, 5)))


def any_value(rng, depth=0):
    kind = rng.randrange(6 if depth < 3 else 3)
    if kind < 3:
        return [any_text(rng), rng.choice([None, True, 0, 10**20]), rng.random() * 10.0 ** rng.randint(-30, 30)][kind]
    values = [any_value(rng, depth + 1) for _ in range(rng.randint(0, 3))]
    keys = [any_text(rng), rng.randint(-2, 2), "a", "b", "a.b", "lr+", "class_path", "dict_kwargs"]
    return values if kind == 3 else dict(zip(rng.sample(keys, len(values)), values, strict=True))


@pytest.mark.slow
def test_any_value_survives_the_flat_form_and_the_file():
    rng = random.Random(0)
    for _ in range(3000):
        tree = {"model": {"class_path": "a.B", "init_args": {"free": any_value(rng)}}}
        assert repr(from_yaml(to_yaml(nest(flatten(tree))))) == repr(tree)


@pytest.mark.slow
def test_any_text_arrives_and_reads_back():
    rng = random.Random(0)
    texts = KNOWN_TO_BE_HARD + [text for _ in range(4) if (text := any_text(rng)) not in ("null", "~")]
    for text in texts:
        table = json.dumps({text: 1.0}, ensure_ascii=False) if text.isprintable() else "{}"
        options = {"model.text": text, "model.note": text, "wandb.name": text, "model.table": table}
        settings = stored(settings_of(MODEL + [f"--{key}={value}" for key, value in options.items()]))
        arrived = given(settings)
        assert (arrived["text"], arrived["note"], settings["wandb.name"]) == (text, text, text)
        assert arrived["table"] == json.loads(table)


class Labelled(Net):
    def __init__(self, inputs: int, outputs: int, label: str | None = None, table: dict | None = None):
        super().__init__(inputs, outputs)
        BUILT.append((label, table))


BUILT = []


@pytest.mark.slow
def test_settings_outlive_fit_resume_and_validate(cli):
    table = {"a.b": 1, 2: {}, "c": ["1e3x"]}
    network = {"model.network": f"{__name__}.Labelled", "model.network.label": "#1", "model.network.table": table}
    with interrupted_in(4):
        project.fit("toy.yaml", {"run_dir": "run", "wandb.name": "12345e67", "wandb.tags+": "a", **network})
    BUILT.clear()
    cli("resume", "run", "--wandb.tags+", "b", "--wandb.tags+", "1e3")
    config = project.Run("run").config
    assert (config["wandb"]["name"], config["wandb"]["tags"]) == ("12345e67", ["a", "b", "1e3"])
    assert BUILT and all(built == ("#1", table) for built in BUILT)
    printed = from_yaml(cli("validate", "run", "--wandb.tags+", "d", "--print_config"))
    assert printed["wandb"]["tags"] == ["a", "b", "1e3", "d"]


WITH_TABLE = {"model.network": f"{__name__}.Labelled", "model.network.table": {"a": 1, "b": 2}}


@pytest.mark.slow
@pytest.mark.parametrize("table", [{"a": 1}, {}, None])
def test_a_dict_that_loses_an_entry_is_a_change_on_resume(table, refused):
    with interrupted_in(2):
        project.fit("toy.yaml", {"run_dir": "run", **WITH_TABLE})
    assert "cannot change" in refused("resume", "run", "--model.network.table", json.dumps(table))
    with pytest.raises(project.InputError, match="model.network.table.* cannot change"):
        project.resume("run", {"model.network.table": table})


def test_validate_and_a_sweep_read_a_value_by_the_type_of_its_parameter(cli):
    run = project.fit("toy.yaml", WITH_TABLE)
    cli("validate", run.path, "--model.network.table", "{c: 3}", "--model.network.label", "[wip]")
    assert BUILT[-1] == ("[wip]", {"c": 3})
    check_trial(Base(compose("toy.yaml", WITH_TABLE)), {"model.network.table": {"d": 4}}, Path("all"))
    assert BUILT[-1] == (None, {"d": 4})


class Remembering(Callback):
    """Its state has its arguments, under other names."""

    def __init__(self, shown: int = 0, hidden: int = 0):
        self.shown, self._hidden = shown, hidden

    def state_dict(self):
        return {"arguments": [self.shown, self._hidden]}

    def load_state_dict(self, state):
        self.shown, self._hidden = state["arguments"]


@pytest.mark.slow
def test_a_callbacks_new_argument_wins_over_its_stored_state_or_is_refused(cli, refused):
    def stopping(monitor, patience):
        return {"class_path": "EarlyStopping", "init_args": {"monitor": monitor, "patience": patience}}

    callbacks = [stopping("val/loss", 5), stopping("val/accuracy", 6), f"{__name__}.Remembering"]
    with interrupted_in(6):
        project.fit("toy.yaml", {"run_dir": "run", "trainer.callbacks": callbacks})
    assert "hidden of Remembering cannot change" in refused("resume", "run", "--trainer.callbacks.hidden", 1)
    callbacks[0] = stopping("val/loss", 6)
    cli("resume", "run", "--trainer.callbacks", json.dumps(callbacks), "--trainer.callbacks.shown", 7)
    states = checkpoint("run")["callbacks"]
    assert [state["patience"] for key, state in states.items() if "EarlyStopping" in key] == [6, 6]
    assert states["Remembering"] == {"arguments": [7, 0]}
