"""The copy of a run in Weights & Biases. The run folder is the record, so nothing that W&B does may end a run."""

import os
import re
import shlex
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ..settings.compose import PACKAGE
from ..settings.sections import Wandb
from .terminal import notice

INIT_SECONDS, FINISH_SECONDS = 30, 60  # the longest waits for the server
# Beside `wandb.run`, these names of the module stand for the open run's own.
SHORTCUTS = (
    *("log", "config", "summary", "define_metric", "watch", "unwatch", "save", "alert", "mark_preempting"),
    *("log_artifact", "use_artifact", "log_model", "use_model", "link_model"),
)


def choose_mode(asked: str) -> str:
    """The config's mode. For `auto`, W&B's own, as WANDB_MODE or `wandb offline` set it. Online needs credentials."""
    if asked == "auto":
        asked = os.environ.get("WANDB_MODE") or asked  # the client reads it once, and a notebook may change it later
    if asked in ("offline", "disabled"):
        return asked
    import wandb

    own = (wandb.run or wandb.setup()).settings.mode
    if own != "online" or wandb.run:  # `login` would say no, whatever the credentials
        return own if asked == "auto" else asked
    if wandb.login(prompt=False, verify=False):
        return "online"
    if asked == "online":
        notice("W&B has no credentials, so the run is logged offline; run `wandb login`")
    return "offline"


def project_name(given: str) -> str:
    name = re.sub(r"[/\\#?%:]", "-", given)[:128]
    if name != given:
        notice(f"a W&B project cannot be called {given}, so it is {name}; a team's name goes into wandb.entity")
    return name


class Tracker:
    """One W&B run, which is `wandb.run` until `finish`. Opening the same id again goes on in the same run."""

    def __init__(self, options: Wandb, folder: Path, run_id: str, config: dict[str, Any]) -> None:
        self.run: Any = None
        self.folder = folder
        self.step: Callable[[], int] | None = None  # tells the step of a row that the user's own code logs
        self.mode = "offline"
        self._ended: set[str] = set()  # what has failed, and is not tried again
        self._before: dict[str, Any] = {}  # what the names of the module stood for
        with self._guard("the run is logged offline"):
            self.mode = choose_mode(options.mode)
        if self.mode in ("online", "shared"):
            with self._guard("the run is logged offline"):
                self._start(options, run_id, config)
        if self.mode != "disabled" and not self.run:
            with self._guard():
                self._start_offline(options, run_id, config)
        if not self.run:  # a user's `wandb.log` then does nothing, where it would raise
            self.mode = "disabled"
            with suppress(Exception):
                self._start(options, run_id, config)

    def _start_offline(self, options: Wandb, run_id: str, config: dict[str, Any]) -> None:
        import wandb

        if self.mode != "offline" and not wandb.run:
            wandb.teardown()  # the client holds on to the id of a run that failed to start
        self.mode = "offline"
        self._start(options, run_id, config)

    def _start(self, options: Wandb, run_id: str, config: dict[str, Any]) -> None:
        import wandb

        self._before = {name: getattr(wandb, name) for name in ("run", *SHORTCUTS)}
        own = wandb.Settings() if self.mode == "disabled" else wandb.setup().settings
        run = wandb.init(
            mode=self.mode,  # type: ignore[arg-type]
            dir=None if self.mode == "disabled" else self.folder,
            id=run_id,
            resume="allow",  # offline too: `wandb sync` then appends each part to those before it
            project=project_name(options.project or os.environ.get("WANDB_PROJECT") or own.project or PACKAGE.name),
            entity=options.entity,
            name=options.name or os.environ.get("WANDB_NAME") or own.run_name or self.folder.name,
            group=options.group,
            tags=options.tags,
            notes=options.notes,
            reinit="create_new",  # a run that the user has open stays open
            settings=wandb.Settings(
                silent=True,
                console="off",
                init_timeout=INIT_SECONDS,
                finish_timeout=FINISH_SECONDS,
                finish_timeout_raises=True,
            ),
        )
        run.config.update(config, allow_val_change=True)
        # The step is a metric and the x axis. W&B's own counter drops the rows that a resumed run logs again.
        run.define_metric("*", step_metric="step")
        plain_log = run.log

        def log(data: Mapping[str, Any], step: int | None = None, commit: bool | None = None) -> None:
            if step is None and self.step:
                step = self.step()
            plain_log(dict(data) if step is None else {"step": step, **data}, commit=commit)

        run.log = log  # type: ignore[method-assign]
        self.run = wandb.run = run
        for name in SHORTCUTS:
            setattr(wandb, name, getattr(run, name))

    def _takes(self, kind: str) -> bool:
        return bool(self.run) and self.mode != "disabled" and kind not in self._ended

    @contextmanager
    def _guard(self, outcome: str = "going on without it", ends: str = "") -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._ended.add(ends)
            notice(f"W&B failed ({' '.join(str(error).split())[:200] or type(error).__name__}); {outcome}")

    def log(self, row: dict[str, Any], tables: dict[str, list[list[Any]]] | None = None) -> None:
        """Log metrics, and tables whose first row is their header."""
        if tables and self._takes("rows") and self._takes("tables"):
            import wandb

            # Online, a table needs an answer from the server, where a row only joins a queue.
            with self._guard("going on without tables", ends="tables"):
                media = {name: wandb.Table(columns=rows[0], data=rows[1:]) for name, rows in tables.items()}
                self.run.log(media, commit=False)
        if self._takes("rows"):
            with self._guard(ends="rows"):
                self.run.log(row)

    def log_model(self, checkpoint: Path) -> None:
        if self._takes("rows"):
            with self._guard("the model is not stored there"):
                self.run.log_artifact(checkpoint, name=f"model-{self.run.id}", type="model", aliases=["best"])

    def finish(self, exit_code: int = 0) -> str | None:
        """Close the run, and return where to see it: its address, or the command that uploads it."""
        if not self.run:
            return None
        import wandb

        run, self.run, where = self.run, None, None
        parts = shlex.quote(str(self.folder / "wandb"))
        with self._guard():
            try:
                url = None if run.offline else run.url
                run.finish(exit_code)
                where = url or f"wandb sync {parts}/offline-run-*"
            except TimeoutError:
                where = f"wandb sync --no-skip-online {parts}/*run-*"
            finally:
                for name, value in self._before.items():
                    setattr(wandb, name, value)
        return None if self.mode == "disabled" else where
