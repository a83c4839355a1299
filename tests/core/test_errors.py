"""The user's errors are the user's, and a setting arrives as it was given."""

import os
from typing import Union

import pytest
import torch

import project

from tests.helpers import flags
from tests.plain import PLAIN, Simple


class Faulty(Simple):
    def __init__(self):
        super().__init__()
        self.extra = torch.nn.Linear(3, -1)


class Piping(Simple):
    def on_train_start(self):
        reader, writer = os.pipe()
        os.close(reader)
        os.write(writer, b"to nobody")


class Either(Simple):
    def __init__(self, size: Union[float, int, bytes] = 0):  # noqa: UP007
        super().__init__()
        self.size = size


def test_an_error_in_a_constructor_names_the_users_own_line(refused):
    message = refused("fit", *flags(PLAIN | {"model": f"{__name__}.Faulty"}))
    assert "negative dimension" in message and f"{__file__}:" in message and "torch.nn.Linear(3, -1)" in message


def test_a_broken_pipe_of_the_users_own_is_not_swallowed(cli):
    with pytest.raises(BrokenPipeError):
        cli("fit", *flags(PLAIN | {"model": f"{__name__}.Piping"}))


@pytest.mark.parametrize(("given", "arrives"), [(1, 1), ("1", 1), (1.0, 1.0), ("1.0", 1.0)])
def test_a_whole_number_stays_one_and_a_fraction_too(given, arrives):
    trainer, module, _ = project.build(
        [], PLAIN | {"model": Either, "model.size": given, "trainer.limit_train_batches": given}
    )
    assert repr(module.size) == repr(trainer.limit_train_batches) == repr(arrives)


@pytest.mark.parametrize(("path", "rate"), [("torch.optim.adamw.AdamW", 0.25), ("torch.optim.adam.Adam", 0.001)])
def test_another_path_to_the_same_class_keeps_its_arguments(path, rate, cli, tmp_path):
    (tmp_path / "rate.yaml").write_text("model.optimizer: torch.optim.AdamW\nmodel.optimizer.lr: 0.25")
    printed = cli("fit", "--config=toy.yaml", "--config=rate.yaml", f"--model.optimizer={path}", "--print_config")
    assert f"lr: {rate}\n" in printed


@pytest.mark.parametrize(
    "words", [["fit", "--config=text", "--data.path"], ["resume"], ["compare"], ["fit", "--config"]]
)
def test_the_home_of_an_unknown_user_is_a_path_like_any_other(words, refused):
    assert "~x" in refused(*words, "~x")
