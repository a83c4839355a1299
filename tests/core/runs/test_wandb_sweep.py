import signal
from pathlib import Path
from unittest.mock import Mock

import pytest
import yaml
from wandb.wandb_agent import Agent

import project
from project.core.settings.compose import ROOT, flatten

from tests.helpers import during_step, flags, small


def test_the_command_line_that_the_agent_builds_trains_with_its_values(files, cli, monkeypatch):
    sweep = yaml.safe_load((ROOT / "configs/sweeps/wandb_bayes.yaml").read_text())
    drawn = {key: spec["values"][0] if "values" in spec else spec["min"] for key, spec in sweep["parameters"].items()}
    started = {}
    monkeypatch.setattr("wandb.wandb_agent.AgentProcess", lambda **process: started.update(process) or Mock())
    monkeypatch.setenv("WANDB_SWEEP_ID", "sweep")
    agent = Agent(api=None, queue=None, sweep_id="sweep")
    agent._sweep_command = sweep["command"]
    agent._command_run(
        {"run_id": "trial7", "program": "", "args": {key: {"value": value} for key, value in drawn.items()}}
    )

    command = started["command"]
    assert command[command.index("-m") + 1] == "project.cli"
    monkeypatch.setenv("WANDB_RUN_ID", started["env"]["WANDB_RUN_ID"])
    settings = {key: value for key, value in small("shakespeare_fast", files).items() if key not in drawn}
    words = [*command[command.index("-m") + 2 :], *flags(settings)]
    with during_step(2, lambda: signal.raise_signal(signal.SIGTERM)):
        cli(*words, status=143)
    assert "from step 2" in cli(*words)  # queued again
    (run,) = map(project.Run, Path("runs").iterdir())
    assert drawn.items() <= flatten(run.config).items()
    assert run.metadata["wandb_id"] == "trial7" and sweep["metric"]["name"] in run.summary["final"]


@pytest.mark.slow
def test_each_trial_of_a_sweep_has_an_id_of_its_own(monkeypatch):
    monkeypatch.setenv("WANDB_RUN_ID", "shared")
    project.sweep("toy.yaml", {"seed_everything": [0, 1]}, "sweep", {"trainer.max_steps": 2})
    ids = {project.Run(path.parent).metadata["wandb_id"] for path in Path("sweep").glob("*/config.yaml")}
    assert len(ids - {"shared"}) == 2
