import sys
from pathlib import Path

import pytest
import torch
import yaml

import project
from project.cli import main
from project.core.settings.compose import compose
from project.core.settings.config import resolve

from tests.helpers import CLI, assert_same_run, checkpoint, run_process


@pytest.mark.slow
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
        ("--trainer.val_check_interval 4", "beside validate_every"),
        ("--trainer.num_nodes 2", "add --trainer.num_nodes 1"),
        ("--seed_everything -1", "at least 0"),
        ("--config nowhere.yaml", "no config file"),
        ("--config debugg", "did you mean debug?"),
        ("--ckpt_path x", "no checkpoint at"),
        ("--matmul_precision null", "matmul_precision cannot be empty"),
        ("--wandb [1]", "it is a section"),
        ("--model.optimizer.lr 1,5", "cannot be '1,5': expected float"),
        ("--wandb.name \udcff", "not valid Unicode"),
        ("--config ~x", "no config file or recipe ~x"),
        ("--config .", "cannot read ."),
        ("--model missing.yaml", "cannot read missing.yaml"),
        ("--model.network Nett", "give its whole path"),
        ("--model torch.nn.Linear", "expected a subclass of LightningModule"),
        ("--optimizer.lr 1", "no class for `optimizer`"),
        ("--model.schedule.warmup x", "model.schedule.warmup cannot be 'x': expected float"),
        ("--wandb.tags [1,a]", "wandb.tags cannot be [1, 'a']: expected list[str]"),
        ("--trainer.callbacks+ EarlyStopping", "trainer.callbacks.monitor is required"),
        ("--trainer.callbacks+ Timer --trainer.callbacks.verbos 1", "did you mean trainer.callbacks.verbose?"),
        ("--trainer.max_steps+ 1", "trainer.max_steps cannot be"),
        ("--wandb.tags " + "[" * 60, "nested more than 50 levels"),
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
        (b"wandb: {name: 2024}", "wandb.name cannot be 2024: expected str; put it in quotes"),
        (b"patience: !!int x", "does not fit its type"),
        (b"model: &a {network: *a}", "line 1: *a stands inside its own value"),
        (b"", "holds no settings"),
    ],
)
def test_a_bad_file_gets_a_short_error(content, message, refused):
    Path("bad.yaml").write_bytes(content)
    assert message in refused("fit", "--config", "toy.yaml", "--config", "bad.yaml")


def aliases(levels, form):
    return "a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {form.replace('X', f'*a{n}')}\n" for n in range(levels))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (aliases(40, "[X, X, X]"), "aliases add more than"),
        (aliases(40, "{<<: [X, X, X]}"), "aliases add more than"),
        (aliases(400, "[X]"), "nested more than"),
        ("a: " + "[" * 1_000_000, "nest"),
        ("? " + "a." * 5000 + "\n: 1", "nested more than"),
        ("#" * 10_000_001, "too large"),
    ],
    ids=range(6),
)
@pytest.mark.skipif(sys.platform != "linux", reason="caps the memory with ulimit")
def test_a_file_beyond_the_limits_is_refused_in_little_memory(content, message):
    Path("bad.yaml").write_text(content)
    done = run_process("bash", "-c", 'ulimit -v 500000; exec "$@"', "-", *CLI, "fit", "--config", "bad.yaml")
    assert done.returncode == 2 and message in done.stderr


def test_a_heading_with_nothing_under_it_changes_nothing():
    Path("mine.yaml").write_text("trainer:\n  # max_steps: 3\n")
    assert compose(["toy.yaml", "mine.yaml"]) == compose("toy.yaml")


def test_aliases_and_merge_keys_work():
    Path("mine.yaml").write_text("model: {a: {b: &b {<<: {x: 1, y: 1}, y: 2}}}\ndata: {<<: *b, x: 3}")
    assert compose("mine.yaml") == {"model.a.b.x": 1, "model.a.b.y": 2, "data.x": 3, "data.y": 2}


def test_a_path_is_made_absolute_and_an_address_is_not():
    assert compose([], {"data.path": Path("toy.yaml")}) == {"data.path": str(Path("toy.yaml").absolute())}
    assert compose([], {"data.path": "s3://bucket/x"}) == {"data.path": "s3://bucket/x"}


def test_help_lists_the_arguments_of_a_class(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["fit", "--optimizer.help", "SGD"])
    printed = capsys.readouterr().out
    assert "--optimizer.momentum" in printed and "--optimizer.params" not in printed


def test_precision_may_be_left_to_the_engine():
    settings = resolve({"trainer.precision": "auto"})
    assert settings["trainer.precision"] == settings.instantiate("trainer").precision == "auto"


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


@pytest.mark.slow
def test_a_stored_config_repeats_its_run_and_another_seed_does_not():
    run = project.fit("toy.yaml", {"seed_everything": 3, "run_dir": "first"})
    assert "run_dir" not in run.config
    assert_same_run(run, project.fit("first/config.yaml"))
    other = project.fit("toy.yaml")
    assert not torch.equal(*(checkpoint(r)["state_dict"]["network.0.weight"] for r in (run, other)))
    assert run.metadata["format"] == 2 and run.metadata["versions"]["torch"].startswith(torch.__version__[:4])


@pytest.mark.slow
@pytest.mark.parametrize("words", ["--help", "fit --help", "recipes", "compare runs"])
def test_quick_commands_import_no_torch(words):
    project.fit("toy.yaml")
    done = run_process(sys.executable, "-X", "importtime", *CLI[1:], *words.split())
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0 and "project.core.errors" in imported and "torch" not in imported
