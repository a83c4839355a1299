import sys
from pathlib import Path

import pytest
import torch
import yaml

import project
from project.settings.compose import compose

from tests.helpers import CLI, assert_same_run, checkpoint, run_process


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--trainer.max_step 3", "unknown key trainer.max_step; did you mean trainer.max_steps?"),
        ("--model.network.widht 3", "did you mean model.network.width?"),
        ("--model.init_args.optimizer.init_args.momentun 3", "did you mean model.optimizer.momentum?"),
        ("--batch_size 3", "did you mean data.batch_size?"),
        ("--trainr.max_steps 3", "did you mean trainer.max_steps?"),
        ("--wandb.mod offline", "did you mean wandb.mode?"),
        ("--wandb.mode on", "wandb.mode cannot be 'on'"),
        ("--data.batch_size many", "data.batch_size cannot be 'many': expected int"),
        ("--data.batch_size 0", "batch_size must be at least 1"),
        ("--data.batch_size 64 --data.drop_last true", "too few for a batch"),
        ("--model.optimizer.lr -1", "model.optimizer: Invalid learning rate"),
        ("--model.network.dropout 2", "dropout probability"),
        ("--model.network nowhere.Net", "No module named 'nowhere'"),
        ("--model.network tests.toy.Nett", "Nett"),
        ("--model.average.decay 1", "decay"),
        ("--trainer.max_steps 0", "trainer.max_steps must be at least 1"),
        ("--trainer.max_steps -1", "the run has no end"),
        ("--trainer.accumulate_grad_batches 0", "at least 1"),
        ("--trainer.precision 7", "trainer.precision cannot be"),
        ("--trainer.precision 16-mixed", "bf16"),
        ("--trainer.accelerator tpu", "trainer"),
        ("--trainer.devices 0", "devices"),
        ("--trainer.val_check_interval 4", "use validate_every"),
        ("--trainer.fast_dev_run true", "--config debug"),
        ("--trainer.num_nodes 2", "add --trainer.num_nodes 1"),
        ("--seed_everything -1", "at least 0"),
        ("--config nowhere.yaml", "no config file"),
        ("--config debugg", "did you mean debug?"),
        ("--ckpt_path x", "resume RUN"),
        ("--trainer.max_steps", "expected one argument"),
    ],
)
def test_a_bad_setting_gets_a_short_error(words, message, refused):
    assert message in refused("fit", "--config", "toy.yaml", *words.split())


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without CUDA")
def test_a_missing_device_is_named(refused):
    assert "no such device" in refused("fit", "--config", "toy.yaml", "--config", "gpu")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"trainer:\n  max_steps: 3\n max_epochs: 1\n", "bad.yaml, line 3"),
        (b"trainer:\n\tmax_steps: 3\n", "line 2"),
        (b"trainer: {max_steps: 3}\ntrainer: {max_epochs: 1}\n", "line 2: the key trainer is given twice"),
        (b"trainer:\n  max_step: 3\n", "did you mean trainer.max_steps?"),
        (b"trainer: 3\n", "trainer"),
        (b"# caf\xe9\n", "save it as UTF-8"),
        (b"", "holds no settings"),
    ],
)
def test_a_bad_file_gets_a_short_error(content, message, refused):
    Path("bad.yaml").write_bytes(content)
    assert message in refused("fit", "--config", "toy.yaml", "--config", "bad.yaml")


def test_an_overlay_alone_is_refused(refused):
    assert "give a recipe first" in refused("fit", "--config", "ddp")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_yaml_reads_as_people_save_it(encoding):
    Path("mine.yaml").write_text("# café\nmodel:\n  optimizer: {lr: 1e-3}\n", encoding=encoding, newline="\r\n")
    assert compose("mine.yaml") == {"model.optimizer.lr": 0.001}


def test_later_settings_win_and_a_new_class_starts_from_its_defaults(cli):
    words = ["--model.optimizer.lr", "1e-2", "--model.optimizer", "torch.optim.Adam", "--wandb.name", "1e3"]
    config = yaml.safe_load(cli("fit", "--config", "toy.yaml", "--config", "debug", *words, "--print_config"))
    optimizer = config["model"]["init_args"]["optimizer"]["init_args"]
    assert optimizer["lr"] == 0.01 and "momentum" not in optimizer
    assert (config["trainer"]["max_steps"], config["wandb"]["name"]) == (4, "1e3")
    assert not Path("runs").exists()


def test_no_optimizer_inherits_a_setting_from_another(cli):
    config = yaml.safe_load(cli("fit", "--config", "toy.yaml", "--print_config"))
    assert config["model"]["init_args"]["optimizer"]["init_args"]["weight_decay"] == 0


def test_a_plus_appends_to_a_list():
    assert compose([], {"trainer.callbacks+": "b"}, {"trainer.callbacks": ["a"]}) == {"trainer.callbacks": ["a", "b"]}


def test_a_stored_config_repeats_its_run_and_another_seed_does_not():
    run = project.fit("toy.yaml", {"seed_everything": 3, "run_dir": "first"})
    assert "run_dir" not in run.config
    assert_same_run(run, project.fit("first/config.yaml"))
    other = project.fit("toy.yaml")
    assert not torch.equal(*(checkpoint(r)["state_dict"]["network.0.weight"] for r in (run, other)))
    assert run.metadata["format"] == 1 and run.metadata["versions"]["torch"].startswith(torch.__version__[:4])


@pytest.mark.parametrize("words", ["--help", "fit --help", "recipes", "compare runs"])
def test_quick_commands_import_no_torch(words):
    project.fit("toy.yaml")
    done = run_process(sys.executable, "-X", "importtime", *CLI[1:], *words.split())
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0 and "project.errors" in imported and "torch" not in imported
