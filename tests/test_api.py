"""A day in a notebook, with objects from Python. Stock Lightning is the reference."""

import re
from functools import partial
from pathlib import Path

import lightning as L
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import project
from project.core.runs.wording import for_caller

from tests.helpers import assert_same_run, checkpoint, interrupted_in

EPOCHS = {"trainer.max_epochs": 2}
STOCK = dict(accelerator="cpu", logger=False, enable_checkpointing=False, enable_progress_bar=False)


class Net(L.LightningModule):
    def __init__(self, width=4):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(3, width), nn.Tanh(), nn.Linear(width, 1))

    def forward(self, x):
        return self.layers(x)

    def training_step(self, batch):
        assert type(batch) is list
        return (F.mse_loss(self(batch[0]), batch[1], reduction="none") * batch[2]).mean()

    def validation_step(self, batch):
        self.log("val_loss", self.training_step(batch))

    def test_step(self, batch):
        self.log("test_loss", self.training_step(batch))

    def predict_step(self, batch):
        return self(batch[0])

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.05)


def triples(size):
    x = torch.randn(size, 3, generator=torch.Generator().manual_seed(size))
    return TensorDataset(x, x.sum(1, keepdim=True), x[:, :1].abs())


def loader(size, **options):
    return DataLoader(triples(size), 4, **options)


class Data(L.LightningDataModule):
    def __init__(self):
        super().__init__()
        self.train, self.val = torch.utils.data.random_split(triples(22), [16, 6])

    def train_dataloader(self):
        return DataLoader(self.train, 4, shuffle=True)

    def val_dataloader(self):
        return DataLoader(self.val, 4)

    def test_dataloader(self):
        return loader(7)


KINDS = {
    "loaders": lambda: dict(train_dataloaders=loader(70, shuffle=True), val_dataloaders=loader(6)),
    "datasets": lambda: dict(dataset=triples(200), val_dataset=triples(6), test_dataset=triples(7)),
    "datamodule": lambda: dict(datamodule=Data),
}


def weights(run):
    return torch.cat([tensor.flatten() for tensor in checkpoint(run)["state_dict"].values()])


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")  # the stock Trainer's hints
def test_loaders_train_validate_test_and_predict_as_in_stock_lightning():
    L.seed_everything(3)
    model, trainer = Net(), L.Trainer(max_epochs=2, **STOCK)
    trainer.fit(model, loader(18), loader(6))
    parts = dict(model=Net, train_dataloaders=loader(18), val_dataloaders=loader(6))
    run = project.fit([], EPOCHS | {"seed_everything": 3}, **parts)
    torch.testing.assert_close(run.load("last", **parts).state_dict(), model.state_dict(), rtol=0, atol=0)
    assert [run.validate("last", **parts)] == trainer.validate(model, loader(6))
    assert [run.test("last", model=Net, dataloaders=loader(7))] == trainer.test(model, loader(7))
    predicted = run.predict(checkpoint="last", dataloaders=loader(7), **parts)
    assert predicted.iloc[:, -1].tolist() == pytest.approx(model(triples(7).tensors[0]).flatten().tolist())


@pytest.mark.parametrize("kind", KINDS)
def test_the_advice_runs_as_written_and_a_resume_is_exact(kind, capsys, cli):
    def follow(text):
        call = re.search(r"\w+\.\w+\(.*\)", text)[0]
        return eval(re.sub(r"(\w+)=\.\.\.", r"\1=\1", call), {**globals(), "model": Net, **KINDS[kind]()})

    whole = project.fit([], EPOCHS, model=Net, **KINDS[kind]())
    printed = capsys.readouterr().out
    assert "python -m" not in printed and len(follow(printed))
    with interrupted_in(3):
        project.fit([], EPOCHS | {"run_dir": "run"}, model=Net, **KINDS[kind]())
    printed = capsys.readouterr().out
    with pytest.raises(project.InputError, match=f"pass `{list(KINDS[kind]())[-1]}=` again"):
        project.resume("run", model=Net, **dict(list(KINDS[kind]().items())[:-1]))
    assert follow(cli("validate", "run", status=2)).keys() == {"val_loss"}
    assert_same_run(whole, follow(printed))


def test_a_run_from_loaders_is_told_to_give_a_loader_to_test_on():
    run = project.fit([], EPOCHS, model=Net, **KINDS["loaders"]())
    with pytest.raises(project.InputError, match=r"\.test\(model=\.\.\., dataloaders=\.\.\.\)"):
        run.test()
    with pytest.raises(project.InputError, match="Net has no `test_dataloader`"):
        run.test(model=Net, **KINDS["loaders"]())


def test_a_call_without_arguments_says_what_to_give():
    with pytest.raises(project.InputError, match="give a recipe"):
        project.check()


def test_a_recipes_run_is_told_a_call_in_python_and_a_command_on_the_command_line(cli, capsys):
    run = project.fit("toy.yaml", {"run_dir": "run"})
    assert "next   project.Run('run').test()" in capsys.readouterr().out
    metrics = run.test()
    assert metrics["test/loss"] == run.summary["metrics"]["test/loss"]
    assert run.validate("last")["val/loss"] == pytest.approx(run.summary["final"]["val/loss"])
    assert "next   python -m project.cli test other" in cli("fit", "--config=toy.yaml", "--run_dir=other")
    with pytest.raises(project.InputError, match=r"go on with: project.resume\('run'\)"):
        project.fit("toy.yaml", {"run_dir": "run"})
    with pytest.raises(project.InputError, match=r'add overrides={"data.batch_size": \d+}'):
        project.resume(run, {"trainer.max_steps": 20, "trainer.accumulate_grad_batches": 1})
    with pytest.raises(project.InputError, match="val_dataset"):
        run.validate(dataloaders=loader(6))


@pytest.mark.parametrize(
    "given, expected",
    [
        ("add --trainer.max_steps -1.", 'add overrides={"trainer.max_steps": -1}.'),
        ("add --data.on_device false", 'add overrides={"data.on_device": False}'),
        ("as --data.encoding cp1252, or", 'as overrides={"data.encoding": "cp1252"}, or'),
        ("add --trainer.precision 32-true", 'add overrides={"trainer.precision": "32-true"}'),
        ("give --data.path.", 'give overrides["data.path"].'),
        ("add --inexact, or --draws N", "add inexact=True, or draws=N"),
        ("hf download --local-dir F; runs/--monitor; --output", None),
    ],
)
def test_an_option_becomes_the_argument_that_takes_its_place(given, expected):
    assert for_caller(given) == (expected or given)


@pytest.mark.parametrize(
    "parts",
    [
        dict(model=Net, datamodule=Data),
        dict(model=lambda: Net(5), datamodule=lambda: Data()),
        dict(network=partial(nn.Linear, 3, 2), dataset=[(torch.ones(3) * n, n % 2) for n in range(4)]),
        dict(network=nn.Linear, dataset=[(torch.ones(3) * n, n % 2) for n in range(4)]),
    ],
    ids=["class", "function", "network", "network with sizes"],
)
def test_the_seed_alone_decides_a_run_of_classes_or_functions(parts):
    def trained(seed):
        torch.seed()
        return weights(project.fit([], {"seed_everything": seed, "trainer.max_steps": 1}, **parts))

    first = trained(0)
    assert first.equal(trained(0)) and (first - trained(1)).abs().max() > 0.2


def test_a_module_that_is_built_keeps_its_weights_and_the_header_says_so(capsys):
    model = Net()
    first = model.layers[0].weight.clone()
    stats = next(project.train_iter([], EPOCHS, model=model, **KINDS["loaders"]()))
    assert stats.model is model and 0 < (model.layers[0].weight - first).abs().max() < 0.051
    assert "the seed did not draw its weights" in capsys.readouterr().out


def test_a_module_gives_the_loaders_that_are_left_out():
    class Own(Net):
        def val_dataloader(self):
            return loader(6)

    assert "val_loss" in project.fit([], EPOCHS, model=Own, train_dataloaders=loader(8)).summary["best"]


def test_check_leaves_no_run_and_the_objects_untrained(capsys):
    class Idle(Net):
        def __init__(self):
            super().__init__()
            self.spare = nn.Linear(1, 1)

    model = Net()
    first = model.layers[0].weight.clone()
    seeded = loader(30, shuffle=True, generator=torch.Generator().manual_seed(0))
    assert project.check(model=model, train_dataloaders=seeded, val_dataloaders=loader(6)) is True
    assert model.layers[0].weight.equal(first) and not Path("runs").exists()
    assert project.check(model=Idle, datamodule=Data) is False
    assert "never updated in 8 steps: spare.weight" in capsys.readouterr().out


@pytest.mark.parametrize(
    "overrides, parts, message",
    [
        ({}, dict(model=nn.Linear(1, 1)), "a plain nn.Module is a `network`"),
        ({}, dict(model=nn.Linear), "must be a LightningModule, not a Linear"),
        ({}, dict(model=lambda: None, datamodule=Data), "must return a LightningModule, not a NoneType"),
        ({}, dict(model=lambda width: Net(width)), "needs some"),
        ({}, dict(model=Net), "there is no data: give `train_dataloaders=`"),
        ({}, dict(model=Net, train_dataloader=loader(4)), "did you mean train_dataloaders"),
        ({}, dict(model=Net, max_epochs=1), "settings go into `overrides`"),
        ({}, dict(model=Net, train_dataloaders=triples(4)), "must be a DataLoader"),
        ({}, dict(model=Net, dataset=loader(4)), "a loader is `train_dataloaders`"),
        ({}, dict(model=Net, datamodule=loader(4)), "a DataLoader `train_dataloaders`"),
        ({}, dict(model=Net, datamodule=Data, val_dataloaders=loader(4)), "one kind"),
        ({}, dict(network=nn.Linear, train_dataloaders=loader(4)), "`dataset`"),
        ({"model.width": 2}, dict(model=Net, datamodule=Data), "give it to the constructor"),
        ({"data.batch_size": 2}, dict(model=Net, train_dataloaders=loader(4)), "give it to the constructor"),
    ],
)
def test_objects_that_do_not_fit_are_refused_with_the_fix(overrides, parts, message):
    with pytest.raises(project.InputError, match=message):
        project.fit([], overrides, **parts)
    assert not Path("runs").exists()
