"""Lightning's own callbacks, loggers, profilers and Tuner, with a plain module and with a task."""

import pydoc
import re
from pathlib import Path

import pandas
import pytest
import torch
from lightning import Callback
from lightning.pytorch import callbacks
from lightning.pytorch.tuner import Tuner

import project
from project.core.settings.compose import ROOT
from project.tasks.classifier import Classifier

from tests.helpers import assert_same_run, checkpoint, interrupted_in, stopped_at_every_step
from tests.plain import CALM, PLAIN, Simple, stock_fit
from tests.toy import TOY

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*(smaller than the logging|LeafSpec|params to be frozen|batch indices)"
)

TASK = {key: value for key, value in TOY.items() if "average" not in key}
TASK |= {"trainer.max_steps": -1, "trainer.max_epochs": 3, "validate_every": None, "model.average": None}
both = pytest.mark.parametrize("base", [PLAIN, TASK], ids=["plain", "task"])

# Those that decide the weights, or have state.
TRAINING = {
    "BackboneFinetuning": {"unfreeze_backbone_at_epoch": 1, "verbose": False},
    "EarlyStopping": {"monitor": "loss", "patience": 1, "min_delta": 9.0},
    "EMAWeightAveraging": {"decay": 0.9},
    "GradientAccumulationScheduler": {"scheduling": {0: 1, 1: 3}},
    "StochasticWeightAveraging": {"swa_lrs": 0.01, "swa_epoch_start": 2, "annealing_epochs": 2, "device": "cpu"},
    "WeightAveraging": {},
}
# Each with what shows that it ran, in the output or among the metrics.
WATCHING = {
    "DeviceStatsMonitor": ({}, "cpu_percent"),
    "LearningRateMonitor": ({"logging_interval": "step"}, "lr-"),
    "ModelSummary": ({}, "Trainable params"),
    "RichModelSummary": ({}, "Trainable params"),
    "RichProgressBar": ({}, "Epoch 2"),
    "TQDMProgressBar": ({}, "Epoch 2"),
}
REFUSED = {
    "BatchSizeFinder": {},
    "LearningRateFinder": {},
    "ModelPruning": {"pruning_fn": "l1_unstructured"},
    "OnExceptionCheckpoint": {"dirpath": "."},
}
OWN_TEST = {"BasePredictionWriter", "LambdaCallback", "ModelCheckpoint", "SpikeDetection", "ThroughputMonitor", "Timer"}
BASES = {"BaseFinetuning", "Callback", "Checkpoint", "ProgressBar"}


def using(name, **arguments):
    return {"trainer.callbacks": [{"class_path": f"lightning.pytorch.callbacks.{name}", "init_args": arguments}]}


def fit_with(callback, settings):
    trainer, module, data = project.build([], settings | {"run_dir": "run"})
    trainer.callbacks.append(callback)
    trainer.fit(module, data)
    return project.Run("run")


def test_every_callback_has_a_test_and_a_row_in_the_docs():
    assert {*TRAINING, *WATCHING, *REFUSED, *OWN_TEST, *BASES} == set(callbacks.__all__)
    table = re.findall(r"^\| (`.*?) \| (\w+)", (ROOT / "docs/reference/lightning.md").read_text(), flags=re.MULTILINE)
    verdicts = {name: verdict for names, verdict in table for name in re.findall(r"`(\w+)`", names)}
    for name in callbacks.__all__:
        assert verdicts[name] == ("refused" if name in REFUSED else "works"), name


@pytest.mark.slow
@pytest.mark.parametrize("name", TRAINING)
def test_a_callback_gives_the_weights_that_it_gives_in_stock_lightning(name):
    stock = stock_fit(callbacks=getattr(callbacks, name)(**TRAINING[name]))
    run = project.fit([], CALM | using(name, **TRAINING[name]))
    torch.testing.assert_close(checkpoint(run)["state_dict"], stock.lightning_module.state_dict(), rtol=0, atol=0)
    assert not checkpoint(run)["state_dict"]["head.weight"].equal(stock_fit().lightning_module.head.weight)


@both
@pytest.mark.slow
@pytest.mark.parametrize("name", TRAINING)
@pytest.mark.exhaustive
def test_a_run_with_a_callback_resumes_exactly(name, base):
    arguments = TRAINING[name] | ({"monitor": "train/loss"} if name == "EarlyStopping" and base is TASK else {})
    settings = (
        base | using(name, **arguments) | {"trainer.accumulate_grad_batches": 1, "trainer.limit_train_batches": 2}
    )
    whole = project.fit([], settings)
    stopped, stops = stopped_at_every_step(settings)
    assert stops >= 3
    assert_same_run(whole, stopped)
    assert whole.load("last").state_dict().keys() == checkpoint(whole)["state_dict"].keys()


@pytest.mark.slow
@both
@pytest.mark.parametrize("name", WATCHING)
def test_a_watching_callback_reports_and_changes_nothing(name, base, capsys, caplog):
    arguments, sign = WATCHING[name]
    run = project.fit([], base | using(name, **arguments))
    assert sign in "".join([*capsys.readouterr(), caplog.text, *run.metrics.columns])
    torch.testing.assert_close(checkpoint(run)["state_dict"], checkpoint(project.fit([], base))["state_dict"])


@pytest.mark.parametrize("name", REFUSED)
def test_a_refused_callback_says_why(name):
    with pytest.raises(project.InputError, match=f"{name} cannot be used: .+"):
        project.fit([], PLAIN | using(name, **REFUSED[name]))
    assert not Path("runs").exists()


def test_swa_that_is_appended_to_a_task_averages():
    class Ends(Callback):
        def on_train_epoch_start(self, trainer, task):
            seen.append(task.network[0].weight.detach().clone())

    seen = []
    trainer, task, data = project.build([], TASK | {"trainer.max_epochs": 4, "run_dir": "run"})
    trainer.callbacks += [Ends(), callbacks.StochasticWeightAveraging(0.05, swa_epoch_start=2, device="cpu")]
    trainer.fit(task, data)
    torch.testing.assert_close(checkpoint("run")["state_dict"]["network.0.weight"], torch.stack(seen[1:]).mean(0))


@pytest.mark.parametrize(("average", "wins"), [(0.0, True), (9.0, False)])
def test_the_average_of_swa_is_judged_like_any_other_weights(average, wins):
    class Judged(Simple):
        def __init__(self):
            super().__init__()
            self.backbone[1] = torch.nn.Identity()  # with batch norm, SWA adds an epoch

        def on_train_end(self):
            self.ended = True

        def validation_step(self, batch):
            self.log("val_loss", average if hasattr(self, "ended") else 1 / self.global_step)

    swa = using("StochasticWeightAveraging", **TRAINING["StochasticWeightAveraging"])
    run = project.fit([], {key: PLAIN[key] for key in PLAIN if key != "model"} | swa, model=Judged)
    assert run.summary["final"] == {"val_loss": average}
    assert run.summary["best"]["val_loss"] == pytest.approx(0 if wins else 1 / 12)
    best, last = (checkpoint(run, which)["state_dict"]["head.weight"] for which in ("best", "last"))
    assert best.equal(last) == wins


def test_with_the_accumulation_scheduler_a_task_ends_with_a_validation():
    scheduled = using("GradientAccumulationScheduler", scheduling={0: 1, 1: 4})
    run = project.fit([], TASK | scheduled | {"trainer.accumulate_grad_batches": 1, "validate_every": 5})
    assert list(run.metrics.dropna(subset="val/loss")["step"]) == [5, 10, 7 + 2 + 2]


@pytest.mark.slow
def test_the_layers_of_a_task_that_a_callback_unfreezes_train():
    settings = TASK | using("BackboneFinetuning", unfreeze_backbone_at_epoch=2)
    first = project.build([], settings)[1].network[0].weight
    frozen, thawed = (checkpoint(project.fit([], settings | {"trainer.max_epochs": n}))["state_dict"] for n in (2, 3))
    assert frozen["network.0.weight"].equal(first) and not thawed["network.0.weight"].equal(first)


@pytest.mark.slow
@both
def test_model_checkpoint_keeps_the_top_k_and_they_load(base):
    metric = "val/loss" if base is TASK else "val_loss"
    top = using("ModelCheckpoint", monitor=metric, save_top_k=2, save_weights_only=True, filename="{step}")
    with interrupted_in(6):
        project.fit([], base | top | {"run_dir": "run"})
    run = project.resume("run")
    best = run.metrics.dropna(subset=metric).nsmallest(2, metric)["step"]
    files = sorted(run.path.rglob("step=*.ckpt"))
    assert {file.stem for file in files} == {f"step={step}" for step in best}
    assert "optimizer_states" not in torch.load(files[0])
    file = next(file for file in files if file.stem == f"step={best.iloc[0]}")
    loaded = pydoc.locate(base["model"]).load_from_checkpoint(file)
    if base is PLAIN:
        torch.testing.assert_close(loaded.state_dict(), checkpoint(run, "best")["state_dict"])
    torch.testing.assert_close(loaded.state_dict(), torch.load(file)["state_dict"])


@pytest.mark.slow
def test_load_from_checkpoint_gives_the_runs_own_model():
    for kind, settings in ((Classifier, TOY), (Simple, PLAIN | {"model.width": 5})):
        run, x = project.fit([], settings), torch.randn(4, 6)
        assert kind.load_from_checkpoint(run.checkpoint()).eval()(x).equal(run.load()(x))


@both
def test_a_lambda_callback_is_called_once_a_batch(base):
    seen = []
    fit_with(callbacks.LambdaCallback(on_train_batch_start=lambda *args: seen.append(args[-1])), base)
    assert seen == [*range(8 if base is TASK else 4)] * 3


@both
def test_a_timer_ends_the_run_with_a_validation(base):
    run = fit_with(callbacks.Timer({"microseconds": 1}), base)
    assert (run.summary["status"], run.summary["step"]) == ("finished", 1) and run.summary["final"]


@both
def test_spike_detection_raises_at_a_spike(base):
    with pytest.raises(RuntimeError, match="spike"):
        fit_with(callbacks.SpikeDetection(window=2, warmup=2, atol=1e-6, rtol=1e-6), base)


@both
@pytest.mark.filterwarnings("ignore:When using the `ThroughputMonitor`")
def test_the_throughput_monitor_counts_the_samples(base):
    run = fit_with(callbacks.ThroughputMonitor(lambda batch: 6, window_size=2), base)
    assert run.metrics["train/samples"].max() == 6 * 3 * (8 if base is TASK else 4)


def test_a_prediction_writer_gets_a_tasks_predictions():
    class Writer(callbacks.BasePredictionWriter):
        def write_on_batch_end(self, trainer, task, prediction, *_):
            written.append(prediction)

    written = []
    trainer, task, data = project.build([], TASK)
    trainer.callbacks.append(Writer())
    trainer.predict(task, data.loader("test"))
    torch.testing.assert_close(torch.cat(written), task.eval()(data.splits["test"].x).softmax(1))


@pytest.mark.slow
@both
@pytest.mark.parametrize(("kind", "sign"), [("simple", "training_step"), ("advanced", "function calls")])
def test_a_profiler_prints_its_report(kind, sign, base, capsys, caplog):
    project.fit([], base | {"trainer.profiler": kind, "trainer.max_epochs": 1})
    assert sign in "".join([*capsys.readouterr(), caplog.text])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*Profiler")
def test_torchs_profiler_writes_its_trace_into_the_run():
    run = project.fit([], TASK | {"trainer.profiler": "pytorch"})
    assert list(run.path.rglob("*.pt.trace.json"))


@pytest.mark.slow
@both
def test_the_csv_and_tensorboard_loggers_get_the_runs_figures(base):
    from tensorboardX.proto.event_pb2 import Event

    loggers = [
        {"class_path": f"lightning.pytorch.loggers.{name}", "init_args": {"save_dir": name}}
        for name in ("CSVLogger", "TensorBoardLogger")
    ]
    run = project.fit([], base | {"trainer.logger": loggers})
    table = pandas.read_csv(next(Path("CSVLogger").rglob("metrics.csv")))
    records, scalars = next(Path("TensorBoardLogger").rglob("events.*")).read_bytes(), {}
    while records:  # each has its length, a check sum, the event and another check sum
        end = 12 + int.from_bytes(records[:8], "little")
        for value in Event.FromString(records[12:end]).summary.value:
            scalars.setdefault(value.tag, []).append(value.simple_value)
        records = records[end + 4 :]
    for name in ("train/loss", "val/loss" if base is TASK else "val_loss"):
        assert list(table[name].dropna()) == pytest.approx(list(run.metrics[name].dropna())) == scalars[name]


@pytest.mark.slow
@both
def test_the_tuner_finds_a_rate_and_the_fit_uses_it(base):
    trainer, module, data = project.build([], base | {"run_dir": "run", "trainer.max_epochs": 8})
    module.schedule = None
    before = {name: tensor.clone() for name, tensor in module.state_dict().items()}
    found = Tuner(trainer).lr_find(module, datamodule=data, num_training=30)
    assert len(found.results["lr"]) > 15 and found.results["lr"] == sorted(set(found.results["lr"]))
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    trainer.fit(module, data)
    run = project.Run("run")
    assert run.summary["step"] == 32 and run.metrics["train/lr"].dropna().iloc[0] == pytest.approx(found.suggestion())


@pytest.mark.slow
@both
def test_the_tuner_finds_a_batch_size_and_the_fit_uses_it(base):
    trainer, module, data = project.build([], base | {"run_dir": "run", "trainer.accumulate_grad_batches": 1})
    found = Tuner(trainer).scale_batch_size(module, datamodule=data, max_trials=3, steps_per_trial=1)
    assert data.batch_size == found >= 8
    trainer.fit(module, data)
    assert project.Run("run").summary["step"] == 3 * -(-(50 if base is TASK else 22) // found)
