import math
from pathlib import Path

import project
from project.tools import sweep as sweeps

from tests.helpers import assert_same_run, interrupted_in


def test_draws_are_seeded_within_their_ranges_and_crossed_with_seeds():
    grid = {"lr": "log(1e-4,1)", "width": "int(1,3)", "betas": "[0.9,0.99],[0.8,0.9]", "seed_everything": "0,1"}
    trials = sweeps.trials(grid, draws=200)
    assert trials == sweeps.trials(grid, draws=200) != sweeps.trials(grid, draws=200, seed=1)
    assert len(trials) == 400 and trials[0] | {"seed_everything": "1"} == trials[1]
    assert {trial["width"] for trial in trials} == {1, 2, 3} and {trial["betas"][0] for trial in trials} == {0.8, 0.9}
    assert -2.3 < sum(math.log10(trial["lr"]) for trial in trials) / 400 < -1.7


def test_every_trial_is_checked_before_the_first_starts(refused):
    for grid in ("data.batch_size=4,0", "data.batch_sise=4", "model.optimizer.lr=log(1,2)", "data.batch_size"):
        assert (
            "data.batch_s" in (message := refused("sweep", "--config", "toy.yaml", "--grid", grid, "--run_dir", "all"))
            or "--draws" in message
        )
    assert not Path("all").exists()


def test_it_survives_a_failure_resumes_the_stopped_and_skips_the_finished(cli, refused):
    stopped = Path("all", sweeps.folder_name({"model.optimizer.lr": "0.2"}))
    with interrupted_in(3):
        project.fit("toy.yaml", {"model.optimizer.lr": 0.2, "run_dir": stopped, "wandb.group": "all"})
    words = ["sweep", "--config", "toy.yaml", "--run_dir", "all", "--grid"]
    assert "1 of 2 trials failed: model.optimizer.lr=1e30" in cli(*words, "model.optimizer.lr=1e30,0.2", status=1)
    assert list(project.compare("all")["status"]) == ["finished", "failed"]
    assert {project.Run(path).config["wandb"]["group"] for path in Path("all").iterdir()} == {"all"}
    assert_same_run(stopped, project.fit("toy.yaml", {"model.optimizer.lr": 0.2}))
    again = cli(*words, "model.optimizer.lr=0.2")
    assert "skipped" in again and "best val/accuracy" in again and len(project.Run(stopped).metadata["resumes"]) == 1
    assert "stored weights" in refused(*words, "model.optimizer.lr=0.2", "--model.network.width", 4)
