"""`trainer.strategy: fsdp` on real processes, over gloo, against DDP."""

import json
import re
import signal
import sys
from pathlib import Path

import pytest
import torch
from torch import nn

import project

from tests.core.engine.sharding import modules
from tests.core.engine.test_distributed import assert_close_runs
from tests.helpers import CLI, assert_same_run, checkpoint, flags, run_process, small
from tests.plain import PLAIN
from tests.toy import TOY

pytestmark = pytest.mark.slow

WATCHED = ["tests.toy.Fault", f"{modules.__name__}.HoldsItsShare"]
MUON = {key: value for key, value in TOY.items() if not key.startswith("model.optimizer")}
MUON |= {"model.optimizer": "project.optim.Muon", "trainer.gradient_clip_val": 0.5, "data.batch_size": 4}
AWKWARD = {key: value for key, value in PLAIN.items() if key != "data"} | {"model": f"{modules.__name__}.Awkward"}
AWKWARD |= {"trainer.max_epochs": 2, "trainer.gradient_clip_val": 1.0}


def on_ranks(count, commands):
    launch = ["-m", "torch.distributed.run", "--nproc-per-node", count, "--standalone", "--local-addr=127.0.0.1"]
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    script = ["-m", "tests.each_command", json.dumps(commands)]
    done = run_process(sys.executable, *launch, *script, timeout=500, GLOO_SOCKET_IFNAME=loopback)
    Path("ranks.log").write_text(done.stdout + done.stderr)
    assert done.returncode == 0, done.stdout[-1500:] + done.stderr[:6000]
    return done.stderr


def fit(settings, strategy, folder, config=()):
    own = {"trainer.callbacks": [*WATCHED, *settings.get("trainer.callbacks", [])], "trainer.strategy": strategy}
    return ["fit", *config, *flags(settings | own | {"run_dir": folder})]


def assert_as_ddp_and_resumable(count, cases):
    """`cases` has the settings by name; a name may be that of a recipe."""
    commands = []
    for name, settings in cases.items():
        config = [] if "model" in settings else ["--config", name]
        commands += [
            (None, 0, fit(settings, "ddp_find_unused_parameters_true", f"{name}/ddp", config)),
            (None, 0, fit(settings, "fsdp", f"{name}/whole", config)),
            (f"1 3 {signal.SIGTERM}", 143, fit(settings, "fsdp", f"{name}/stopped", config)),
            (None, 0, ["resume", f"{name}/stopped"]),
        ]
    assert not re.findall(r".*\wWarning.*", on_ranks(count, commands))
    for name in cases:
        assert_close_runs(f"{name}/whole", f"{name}/ddp")
        assert_same_run(f"{name}/whole", f"{name}/stopped")


@pytest.mark.parametrize("count", [2, pytest.param(3, marks=pytest.mark.exhaustive)])
def test_a_task_trains_as_under_ddp_and_resumes_exactly(count):
    assert_as_ddp_and_resumable(count, {"task": MUON | {"model.network.width": 7, "trainer.max_steps": 6}})


@pytest.mark.exhaustive
@pytest.mark.parametrize("count", [2, 3])
def test_an_awkward_module_trains_as_under_ddp_and_resumes_exactly(count):
    assert_as_ddp_and_resumable(count, {"awkward": AWKWARD})
    layers = torch.load("awkward/whole/layers.pt", weights_only=False)
    stored = checkpoint("awkward/whole")["state_dict"]
    assert type(layers.lstm) is nn.LSTM and layers.lstm(torch.ones(1, 8))[0].isfinite().all()
    torch.testing.assert_close(layers.state_dict(), {name: stored[name] for name in layers.state_dict()})
    assert stored["head.weight"].data_ptr() == stored["embedding.weight"].data_ptr()


@pytest.mark.exhaustive
@pytest.mark.parametrize("names", ["stateful unfreezing", "by_hand", "by_value"])
def test_plain_lightning_trains_as_under_ddp_and_resumes_exactly(names):
    unfreezing = {"class_path": "BackboneFinetuning", "init_args": {"unfreeze_backbone_at_epoch": 1, "train_bn": False}}
    best = {"class_path": "ModelCheckpoint", "init_args": {"monitor": "val_loss"}}
    plain = PLAIN | {"data.batch_size": 3, "model.lr": 1e-6}  # Adam blows up the rounding of a bias before a norm
    cases = {
        "stateful": plain | {"model": "tests.plain.Model", "trainer.accumulate_grad_batches": 2},
        "by_hand": AWKWARD | {"model": f"{modules.__name__}.ByHand", "trainer.gradient_clip_val": None},
        "unfreezing": plain | {"trainer.callbacks": [unfreezing, best], "trainer.num_sanity_val_steps": 1},
        "by_value": AWKWARD | {"trainer.gradient_clip_algorithm": "value", "trainer.gradient_clip_val": 0.01},
    }
    assert_as_ddp_and_resumable(2, {name: cases[name] for name in names.split()})


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "recipes", ["text text_lstm text_finetune", "gan cifar10 checkpointed_mlp table_classifier text_classifier"]
)
def test_recipes_train_as_under_ddp_and_resume_exactly(recipes, files, cli):
    assert_as_ddp_and_resumable(2, {recipe: small(recipe, files) for recipe in recipes.split()})
    if "text_lstm" in recipes:
        for run in ("text/whole", "text_finetune/whole"):
            assert cli("generate", run, "--prompt", "the", "--length", 9).startswith("the")
            cli("export", run, "--format", "pt2", "--output", f"{Path(run).parent}.pt2")


@pytest.mark.exhaustive
def test_a_run_moves_between_one_two_and_three_devices_and_between_strategies(cli):
    settings = TOY | {"model.network.dropout": 0, "trainer.accumulate_grad_batches": 1, "data.batch_size": 12}
    settings |= {"model.optimizer": "torch.optim.AdamW", "model.optimizer.lr": 0.01}
    del settings["model.optimizer.momentum"]
    on_ranks(2, [(f"0 2 {signal.SIGINT}", 130, fit(settings | {"data.batch_size": 6}, "fsdp", "run"))])
    resume = ["resume", "run", "--data.batch_size=4"]
    on_ranks(
        3,
        [
            (f"2 4 {signal.SIGINT}", 130, resume),
            (f"2 6 {signal.SIGINT}", 130, [*resume, "--trainer.strategy=ddp"]),
            (f"2 8 {signal.SIGINT}", 130, [*resume, "--trainer.strategy=fsdp"]),
        ],
    )
    done = run_process(*CLI, "resume", "run", "--trainer.devices=1", "--data.batch_size=12", "--trainer.callbacks=null")
    assert done.returncode == 0, done.stderr
    assert_close_runs("run", project.fit([], settings))
    cli("predict", "run", "--output", "predicted.csv")


FAULTS = {
    "routing": "about to call experts.0, unlike another rank",
    "choosing": "give gradients to some of the parameters",
    "skipping": "skip a batch",
    "lbfgs": "LBFGS cannot be used with fsdp",
    "early": "not the module's sharded ones",
    "sparse": "its gradient is sparse",
}


def faulty(fault):
    return PLAIN | {"model": f"{modules.__name__}.Faulty", "model.fault": fault}


@pytest.mark.exhaustive
def test_what_cannot_work_ends_every_rank_with_the_reason():
    said = on_ranks(2, [(None, 2, fit(faulty(fault), "fsdp", fault)) for fault in FAULTS])
    assert "Traceback" not in said and [reason for reason in FAULTS.values() if reason not in said] == []


@pytest.mark.exhaustive
def test_a_hook_that_runs_the_network_on_one_rank_does_not_hang():
    done = run_process(*CLI, *fit(faulty("alone"), "fsdp", "run"), "--trainer.devices=2")
    assert (
        done.returncode == 2 and "rank 0 was about to call backbone" in done.stderr and "Traceback" not in done.stderr
    )


SWA = {"class_path": "StochasticWeightAveraging", "init_args": {"swa_lrs": 0.1}}


@pytest.mark.parametrize("callback", ["WeightAveraging", SWA])
def test_a_callback_that_copies_the_model_is_refused(callback, refused):
    settings = TOY | {"trainer.strategy": "fsdp", "trainer.devices": 2, "trainer.callbacks+": callback}
    assert "cannot be used with fsdp" in refused("fit", *flags(settings))


def test_compile_is_refused(refused):
    settings = TOY | {"trainer.strategy": "fsdp", "trainer.devices": 2, "compile": True}
    assert "--compile false" in refused("fit", *flags(settings))
