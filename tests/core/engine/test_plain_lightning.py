"""Unchanged Lightning code: the weights of stock Lightning, and the same ones however often the run is stopped."""

import lightning as L
import pandas
import pytest
import torch
import wandb
from lightning.pytorch import demos
from lightning.pytorch.demos import boring_classes, lstm, transformer
from lightning.pytorch.loggers import CSVLogger
from PIL import Image

import project
from project.core.engine.callbacks import long_validation

from tests.helpers import assert_same_run, checkpoint, rows, stopped_at_every_step, wandb_records
from tests.plain import CALM, ByHand, Data, Model

pytestmark = pytest.mark.slow

BASE = {"trainer.max_epochs": 3, "trainer.accelerator": "cpu", "trainer.log_every_n_steps": 2}
CASES = {
    "plain": ({}, {}, {}),
    "one_cycle": ({"scheduler": "cycle"}, {}, {"accumulate_grad_batches": 3, "gradient_clip_val": 0.5}),
    "plateau": ({"scheduler": "plateau"}, {}, {"num_sanity_val_steps": 1}),
    "by_steps": ({"scheduler": "epoch"}, {}, {"max_steps": 10, "max_epochs": -1, "val_check_interval": 3}),
    "by_hand": (None, {}, {}),
    "ragged": ({}, {"kind": "ragged"}, {"check_val_every_n_epoch": 2}),
    "own_sampler": ({}, {"kind": "own_sampler"}, {}),
    "several": ({}, {"kind": "several"}, {}),
    "shortest": ({}, {"kind": "shortest"}, {}),
    "two_val": ({}, {"kind": "two_val"}, {"limit_train_batches": 3}),
    "stream": ({"scheduler": "epoch"}, {"kind": "stream"}, {}),
    "streams": ({}, {"kind": "streams"}, {}),
    "endless": ({}, {"kind": "endless"}, {"limit_train_batches": 3}),
    "growing": ({}, {"kind": "growing"}, {"reload_dataloaders_every_n_epochs": 2, "max_epochs": 4}),
    "iterable": ({}, {"kind": "iterable"}, {}),
}
RANDOM_ONLY = {
    "seeded": ({}, {"kind": "seeded"}, {}),
    "weighted": ({}, {"kind": "weighted"}, {}),
    "workers": ({}, {"num_workers": 2}, {"max_epochs": 2}),
    "persistent": ({}, {"kind": "own_sampler", "num_workers": 1, "persistent": True}, {"max_epochs": 2}),
    "stream_workers": ({}, {"kind": "stream", "num_workers": 2}, {"max_epochs": 2}),
}
RARE = dict.fromkeys(
    ["persistent", "stream_workers", "shortest", "iterable", "weighted", "ragged", "two_val", "seeded", "streams"],
    pytest.mark.exhaustive,
)


def parts(model, data, noisy):
    torch.manual_seed(0)
    dropout = 0.2 if noisy else 0.0
    return {
        "model": ByHand(dropout) if model is None else Model(dropout, **model),
        "datamodule": Data(noisy=noisy, **data),
    }


def settings(flags):
    return BASE | {f"trainer.{name}": value for name, value in flags.items()}


@pytest.mark.filterwarnings("ignore:.*(many workers|smaller than the logging|srun|LeafSpec)")
@pytest.mark.parametrize("case", CASES)
def test_where_nothing_is_random_the_weights_and_logs_are_stock_lightnings(case):
    model, data, flags = CASES[case]
    stock, logger = parts(model, data, noisy=False), CSVLogger("csv")
    options = {key.removeprefix("trainer."): value for key, value in settings(flags).items()}
    quiet = dict(enable_checkpointing=False, enable_progress_bar=False, enable_model_summary=False, devices=1)
    trainer = L.Trainer(logger=logger, **{"num_sanity_val_steps": 0} | options, **quiet)
    trainer.fit(**stock)
    run = project.fit(overrides=settings(flags), **parts(model, data, noisy=False))
    torch.testing.assert_close(checkpoint(run)["state_dict"], stock["model"].state_dict(), rtol=0, atol=0)
    assert run.summary["step"] == trainer.global_step
    theirs = pandas.read_csv(logger.experiment.metrics_file_path)
    for name in theirs.columns.drop(["step", "epoch"]):
        expected = list(theirs[name].dropna())
        assert list(run.metrics[name].dropna())[: len(expected)] == pytest.approx(expected, rel=1e-6), name


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize("case", [pytest.param(case, marks=RARE.get(case, ())) for case in CASES | RANDOM_ONLY])
def test_a_stop_at_every_step_changes_nothing(case):
    model, data, flags = (CASES | RANDOM_ONLY)[case]
    whole = project.fit(overrides=settings(flags), **parts(model, data, noisy=True))
    stopped, stops = stopped_at_every_step(settings(flags), lambda: parts(model, data, noisy=True))
    assert stops >= 5
    assert_same_run(whole, stopped)


@pytest.mark.parametrize("case", ["plateau", "by_steps", "stream", "by_hand"])
def test_a_stop_inside_every_validation_changes_nothing(case, monkeypatch):
    model, data, flags = CASES[case]
    whole = project.fit(overrides=settings(flags), **parts(model, data, noisy=True))
    monkeypatch.setattr(long_validation, "LONG", -1)
    stopped, stops = stopped_at_every_step(settings(flags), lambda: parts(model, data, noisy=True), "validation")
    assert stops == len([row for row in rows(whole) if "val_loss" in row]) >= 3
    assert_same_run(whole, stopped)


def test_every_epoch_is_shuffled_anew_and_has_each_sample_once():
    class Watching(Model):
        def training_step(self, batch, batch_idx):
            seen.setdefault(self.current_epoch, []).extend(batch[0][:, 0].tolist())
            return super().training_step(batch, batch_idx)

        def on_train_epoch_start(self):
            pass

    class Shuffled(Data):
        def train_dataloader(self):
            return self.loader(self.points, shuffle=True)

    seen = {}
    project.fit(overrides=BASE, model=Watching(), datamodule=Shuffled(noisy=False))
    assert sorted(seen[0]) == sorted(seen[1]) == sorted(seen[2]) and len(set(seen[0])) == 22
    assert seen[0] != seen[1] != seen[2]


@pytest.fixture
def wikitext(tmp_path):
    """What Lightning's language demos would download."""
    (tmp_path / "data").mkdir(exist_ok=True)
    words = torch.randint(50, (2400,), generator=torch.Generator().manual_seed(0)).tolist()
    (tmp_path / "data" / "wikitext-2.txt").write_text(" ".join(map(str, words)))


@pytest.mark.parametrize(
    "make",
    [
        lambda: {"model": demos.BoringModel()},
        lambda: {"model": demos.BoringModel(), "datamodule": demos.BoringDataModule()},
        lambda: {"model": boring_classes.ManualOptimBoringModel()},
        lambda: {"model": demos.DemoModel(), "datamodule": demos.BoringDataModule()},
        lambda: {"model": lstm.LightningLSTM(vocab_size=60)},
        lambda: {"model": transformer.LightningTransformer(vocab_size=60)},
    ],
    ids=["boring", "datamodule", "manual", "demo", "lstm", "transformer"],
)
@pytest.mark.filterwarnings("ignore:enable_nested_tensor", "ignore:You passed in a `val_dataloader`")
def test_lightnings_own_demos_resume_exactly(make, wikitext):
    def seeded():
        torch.manual_seed(0)
        return make()

    overrides = settings({"max_epochs": 2, "limit_train_batches": 3, "limit_val_batches": 1})
    whole = project.fit(overrides=overrides, **seeded())
    stopped, stops = stopped_at_every_step(overrides, seeded)
    assert stops == 5
    assert_same_run(whole, stopped)


def test_validate_and_test_give_stock_lightnings_figures(cli):
    run = project.fit([], CALM | {"data.kind": "two_val"})
    cli("test", run.path)
    cli("validate", run.path)
    stock, module, data = L.Trainer(accelerator="cpu", logger=False), run.load(), Data("two_val", noisy=False)
    expected = {
        name: value for each in stock.validate(module, data) + stock.test(module, data) for name, value in each.items()
    }
    assert len(expected) == 4 and {name: run.summary["metrics"][name] for name in expected} == pytest.approx(expected)


def test_train_iter_yields_each_step_and_can_be_left_and_resumed(capsys):
    whole, steps = project.fit(overrides=BASE, **parts({}, {}, noisy=True)), []
    for stats in project.train_iter(overrides=BASE | {"run_dir": "run"}, **parts({}, {}, noisy=True)):
        steps.append(stats.iter)
        if stats.iter == 6:
            break
    assert steps == [1, 2, 3, 4, 5, 6]
    assert "to go on: project.resume('run', model=..., datamodule=...)" in capsys.readouterr().out
    with pytest.raises(project.InputError, match="model=.*datamodule="):
        project.resume("run")
    assert_same_run(whole, project.resume("run", **parts({}, {}, noisy=True)))


@pytest.mark.parametrize("mode", ["offline", "disabled"])
def test_what_a_module_sends_to_wandb_in_any_of_the_usual_ways_arrives(mode):
    class Showing(Model):
        def on_train_end(self):
            self.logger.log_image("picture", [torch.ones(3, 4, 5)], caption=["white"])
            self.logger.experiment.log({"through_logger": 1})
            wandb.log({"direct": 2})

    run = project.fit(overrides=BASE | {"wandb.mode": mode}, model=Showing(), datamodule=Data())
    assert Image.open(run.path / "media/picture-000012.png").getcolors() == [(20, (255, 255, 255))]
    history = str([record for record in wandb_records(run) if record["type"] == "history"])
    assert [name in history for name in ("picture", "through_logger", "direct")] == [mode == "offline"] * 3
