"""The command line. To add a command, write a module with `main(words: list[str])` and give it a line here."""

from collections.abc import Sequence

from project.core.commands.dispatch import dispatch, run_and_exit

# A module is imported only when its command runs, so that help is instant.
COMMANDS = {
    "fit": ("project.core.commands.fit", "train into a new run folder"),
    "resume": ("project.core.commands.resume", "go on with a stopped run, exactly where it was"),
    "check": ("project.core.commands.check", "prove that your code resumes exactly and trains every parameter"),
    "validate": ("project.core.commands.validate", "evaluate a run on its validation data"),
    "test": ("project.core.commands.test", "evaluate a run on its test data"),
    "predict": ("project.core.commands.predict", "write a run's predictions to a file"),
    "generate": ("project.core.commands.generate", "sample text from a language model"),
    "export": ("project.core.commands.export", "write a model that loads without this package"),
    "sweep": ("project.core.commands.sweep", "train over a grid, random draws, a search or folds"),
    "submit": ("project.core.commands.submit", "queue a run or a sweep on SLURM"),
    "tune": (
        "project.core.commands.tune",
        "find a learning rate, the fastest split of the batch, and whether to compile",
    ),
    "compare": ("project.core.commands.compare", "set runs side by side"),
    "bench": ("project.core.commands.bench", "measure training and inference throughput"),
    "new": ("project.scaffold.command", "write a renamed project of your own"),
    "upgrade": ("project.core.commands.upgrade", "merge in what has changed in the template"),
    "recipes": ("project.core.commands.recipes", "list the recipes"),
}


def main(argv: Sequence[str]) -> int:
    return dispatch(COMMANDS, argv)


if __name__ == "__main__":
    run_and_exit(main)
