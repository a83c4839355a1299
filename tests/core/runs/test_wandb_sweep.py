from unittest.mock import Mock

import yaml
from wandb.wandb_agent import Agent

import project
from project.core.settings.compose import ROOT, flatten

from tests.helpers import flags, small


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
    settings = {
        key: value for key, value in small("shakespeare_fast", files, run_dir="run").items() if key not in drawn
    }
    cli(*command[command.index("-m") + 2 :], *flags(settings))
    run = project.Run("run")
    assert drawn.items() <= flatten(run.config).items()
    assert run.metadata["wandb_id"] == "trial7" and sweep["metric"]["name"] in run.summary["final"]
