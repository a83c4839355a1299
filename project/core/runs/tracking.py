"""The copy of a run in Weights & Biases. The run folder is the record, so nothing that W&B does may end a run."""

import json
import os
import re
import shlex
import signal
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from secrets import token_hex
from typing import Any

from ..errors import RunError
from ..settings.compose import PACKAGE, flatten
from ..settings.sections import Wandb
from .files import write_json
from .folder import RunFolder, holds_run, read_rows
from .git import GitError, git
from .redaction import redacted, redacted_text, secrets_in
from .terminal import notice

INIT_SECONDS, FINISH_SECONDS = 30, 60  # the longest waits for the server
LONGEST_TAG = 64
GLOBAL_STEP = "trainer/global_step"  # as Lightning's WandbLogger calls it; only the rows of metrics.jsonl have it
# A sweep's agent sets these for the one run that it starts.
AGENT_VARIABLES = ("WANDB_RUN_ID", "WANDB_SWEEP_ID", "WANDB_SWEEP_PARAM_PATH")
# Beside `wandb.run`, these names of the module stand for the open run's own.
SHORTCUTS = (
    *("log", "config", "summary", "define_metric", "watch", "unwatch", "save", "alert", "mark_preempting"),
    *("log_artifact", "use_artifact", "log_model", "use_model", "link_model"),
)
FINISHED: set[str] = set()  # the ids of the runs that this process has finished


def new_id() -> str:
    """WANDB_RUN_ID, as an agent sets it, names one run. A further fit in the process would be mixed into its charts."""
    given = os.environ.get("WANDB_RUN_ID")
    return given if given and given not in FINISHED else token_hex(6)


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


def usable_tags(tags: list[str] | None) -> list[str] | None:
    if any(len(tag) > LONGEST_TAG for tag in tags or []):
        notice(f"a W&B tag has at most {LONGEST_TAG} characters, so the longer ones are cut")
    return tags and [tag[:LONGEST_TAG] for tag in tags if tag]


def git_remote() -> str | None:
    """Without its user's name, which may be a token. The client drops only a password."""
    try:
        return re.sub(r"(?<=://)[^/]*@", "", git("config", "--get", "remote.origin.url", cwd=Path.cwd()))
    except GitError:
        return None


def columns(config: Mapping[str, Any]) -> dict[str, Any]:
    """A config by the command line's keys, without the Trainer's and W&B's options that are not set."""
    flat = flatten(config).items()
    return {key: value for key, value in flat if value is not None or not key.startswith(("trainer.", "wandb."))}


@dataclass
class Link:
    """The content of `wandb.json`. A W&B run is its entity, project and id together."""

    entity: str | None = None
    project: str | None = None
    delivered: int = -1  # W&B has the rows of metrics.jsonl up to this step


class Console:
    """Passes on whole lines of a stream, so that a secret is never split over two writes."""

    def __init__(self, send: Callable[[str], None]) -> None:
        self.send, self.unfinished, self.process = send, "", os.getpid()

    def __call__(self, text: str | bytes, written: int) -> None:
        if isinstance(text, str) and os.getpid() == self.process:  # a loader's worker inherits the hook
            *lines, rest = (self.unfinished + text).replace("\r\n", "\n").split("\n")
            self.unfinished = rest[rest.rfind("\r", 0, -1) + 1 :]  # of a progress bar, only the latest state
            for line in lines:
                self.send(line.rpartition("\r")[2])


class Tracker:
    """One W&B run, which is `wandb.run` until `finish`. Opening the same id again goes on in the same run."""

    def __init__(
        self, options: Wandb, folder: Path, run_id: str, config: Mapping[str, Any], secrets: Collection[str] = ()
    ) -> None:
        self.run: Any = None
        self.folder, self.id = folder, run_id
        self.secrets = {*secrets, *secrets_in(config, shlex.join(sys.argv))}
        self.options = Wandb(**redacted(asdict(options), self.secrets))
        self.config: dict[str, Any] = {}
        self.summary: dict[str, Any] = {}
        self.step: Callable[[], int] | None = None  # tells the step of a row that the user's own code logs
        self.keep: Callable[[Mapping[str, Any], int], None] | None = None  # gets such a row and its step
        self.mode: Any = "offline"
        self.link = Link()
        with suppress(OSError, ValueError, TypeError):
            self.link = Link(**json.loads((folder / "wandb.json").read_bytes()))
        self._failed: set[str] = set()  # what is not tried again
        self._borrowed = self._stopped_there = False
        self._undo = ExitStack()  # what `_start` changed outside this object
        self._open()
        self.configure(columns(config))

    def _open(self) -> None:
        self._sent = self.link.delivered
        with self.guard("the run is logged offline"):
            self.mode = choose_mode(self.options.mode)
        if self.mode in ("online", "shared"):
            with self.guard("the run is logged offline"):
                self._start()
        if self.mode != "disabled" and not self.run:
            with self.guard():
                import wandb

                if self.mode != "offline" and not wandb.run:
                    stop_client()  # it holds on to the id of a run that failed to start
                self.mode = "offline"
                self._start()
        if not self.run:  # a user's `wandb.log` then does nothing, where it would raise
            self.mode = "disabled"
            with suppress(Exception):
                self._start()

    def _start(self) -> None:
        import wandb

        before = {name: getattr(wandb, name) for name in ("run", *SHORTCUTS)}
        # The function that `wandb.agent` calls may have opened this very run.
        self._borrowed = wandb.run is not None and wandb.run.id == self.id and self.mode != "disabled"
        if self.mode == "disabled":
            run = wandb.init(mode="disabled", id=self.id or None, reinit="create_new")
        else:
            run = wandb.run if self._borrowed else self._init()
        # The step is a metric and the x axis. W&B's own counter drops the rows that a resumed run logs again.
        run.define_metric("*", step_metric="step")
        self._undo.callback(vars(run).update, log=run.log, finish=run.finish)
        self._plain_log, run.log = run.log, self.log_users_row
        self._plain_finish, run.finish = run.finish, lambda *args, **kwargs: None  # it ends when the run does
        self._undo.callback(vars(wandb).update, before)
        self.run = run
        vars(wandb).update({name: getattr(run, name) for name in SHORTCUTS}, run=run)
        if self.mode == "disabled":
            return
        # All that needs no answer goes through here, also from the hooks of `watch` within a training step.
        run._interface._publish = self.guard(ends="rows", errors=ConnectionError)(run._interface._publish)
        if run.resumed:  # the server knows how far a killed process came
            self._sent = max(self._sent, run.summary.get(GLOBAL_STEP if self.link.project else "step", -1))
        self.link.entity, self.link.project = run.entity or None, run.project
        self._store_link()
        if not self._borrowed and wandb.setup().settings.console != "off":
            from wandb.sdk.lib.console_capture import capture_stderr, capture_stdout

            for capture in (capture_stdout, capture_stderr):
                self._undo.callback(capture(Console(self.print)))

    def _init(self) -> Any:
        import wandb

        options, link, own = self.options, self.link, wandb.setup().settings
        project = link.project or options.project or os.environ.get("WANDB_PROJECT") or own.project or PACKAGE.name
        name = options.name or os.environ.get("WANDB_NAME") or own.run_name or self.folder.name
        settings = wandb.Settings(
            silent=True,
            console="off",  # W&B's own capture would upload secrets
            save_code=bool(own.save_code),  # an account's default would upload `git diff`, with a tracked .env
            git_remote_url=own.git_remote_url or git_remote(),
            init_timeout=INIT_SECONDS,
            finish_timeout=FINISH_SECONDS,
            finish_timeout_raises=True,
            stop_fn=self._stop_on_request,
        )
        with ExitStack() as stack:
            stack.callback(setattr, sys, "argv", sys.argv)  # the client records it, and has no setting for it
            sys.argv = redacted(sys.argv, self.secrets)
            if own.sweep_id and own.run_id != self.id:  # in a sweep the client would put the agent's id for ours
                stack.callback(setattr, own, "sweep_id", own.sweep_id)
                own.sweep_id = None
            return wandb.init(
                mode=self.mode,
                dir=self.folder,
                id=self.id,
                resume="allow",  # offline too: `wandb sync` then appends each part to those before it
                project=project_name(project),
                entity=link.entity or options.entity,
                name=redacted_text(name, self.secrets),
                group=options.group,
                tags=usable_tags(options.tags),
                notes=options.notes,
                reinit="create_new",  # a run that the user has open stays open
                settings=settings,
            )

    def _stop_on_request(self) -> None:
        """The stop button, or a sweep that ends a poor trial early."""
        self._stopped_there = True
        signal.raise_signal(signal.SIGINT)

    def _store_link(self) -> None:
        if holds_run(self.folder):
            write_json(self.folder / "wandb.json", asdict(self.link))

    def _takes(self, kind: str = "rows") -> bool:
        return bool(self.run) and self.mode != "disabled" and not self._failed & {kind, "rows"}

    @contextmanager
    def guard(
        self, outcome: str = "going on without it", ends: str = "", errors: type[Exception] = Exception
    ) -> Iterator[None]:
        """An error becomes a note. After one, the kind of call that `ends` names is not made or noted again."""
        try:
            yield
        except errors as error:
            if not ends or ends not in self._failed:
                self._failed.add(ends)
                notice(f"W&B failed ({' '.join(str(error).split())[:200] or type(error).__name__}); {outcome}")

    def configure(self, values: Mapping[str, Any]) -> None:
        """Add columns to the run's config."""
        self.secrets |= secrets_in(values)
        values = redacted(dict(values), self.secrets)
        self.config |= values
        if self.run:
            with self.guard("going on without a part of the config", ends="config"):
                known = dict(self.run.config)  # the client warns of any update to a key that a sweep has set
                news = {key: value for key, value in values.items() if key not in known or known[key] != value}
                self.run.config.update(news, allow_val_change=True)

    def summarise(self, values: Mapping[str, Any]) -> None:
        self.summary |= values
        if self._takes("summary"):
            with self.guard("going on without a part of the summary", ends="summary"):
                self.run.summary.update(dict(values))

    def print(self, text: str) -> None:
        """Add to the run's console log."""
        if self._takes():
            with suppress(Exception):  # a note would come back here
                self.run.write_logs(redacted_text(text, self.secrets))

    def log(self, row: Mapping[str, Any], tables: Mapping[str, list[list[Any]]] | None = None) -> None:
        """Log metrics, and tables whose first row is their header."""
        if tables and self._takes("tables"):
            import wandb

            # Online, a table needs an answer from the server, where a row only joins a queue.
            with self.guard("going on without tables", ends="tables"):
                media = {name: wandb.Table(columns=rows[0], data=rows[1:]) for name, rows in tables.items()}
                self._plain_log(media, commit=False)
        if self._takes():
            with self.guard(ends="rows"):
                self._plain_log(dict(row))

    def log_row(self, row: Mapping[str, Any], tables: Mapping[str, list[list[Any]]] | None = None) -> None:
        """Log the next row of metrics.jsonl."""
        self.log({**row, GLOBAL_STEP: row["step"]}, tables)
        if self._takes():
            self._sent = max(self._sent, row["step"])

    def catch_up(self) -> None:
        """Log the rows of metrics.jsonl that W&B may lack, as after a kill."""
        if self._takes():
            for row in [row for row in read_rows(self.folder) if row["step"] > self._sent]:
                self.log_row(row)

    def log_users_row(self, data: Mapping[str, Any], step: int | None = None, commit: bool | None = None) -> None:
        if step is None and self.step:
            step = self.step()
        if self.keep:
            self.keep(data, step or 0)
        if self._takes():
            with self.guard("going on without that row", ends="a user's row"):
                self._plain_log(dict(data) if step is None else {"step": step, **data}, commit=commit)

    def log_model(self, checkpoint: Path, metadata: Mapping[str, Any]) -> None:
        if self._takes():
            import wandb

            with self.guard("the model is not stored there"):
                artifact = wandb.Artifact(f"model-{self.run.id}", type="model", metadata=dict(metadata))
                artifact.add_file(str(checkpoint), name="model.ckpt")
                self.run.log_artifact(artifact, aliases=["best"])

    def finish(self, exit_code: int | None = None, resumable: bool = False) -> str | None:
        """Close the run, and return where to see it: its address, or the command that uploads it.

        A `resumable` run is marked as preempted, so that a sweep queues it again.
        """
        if not self.run:
            return None
        if exit_code is None:  # testing a stopped run does not make it a success
            exit_code = int(holds_run(self.folder) and RunFolder(self.folder).summary["status"] != "finished")
        with self.guard():
            try:
                return self._close(exit_code, resumable)
            except Exception:  # the client's helper process has died, as when SLURM sends SIGTERM to the whole job
                if self._borrowed:
                    raise
                stop_client()
                self._failed.clear()
                self._open()
                self.configure(self.config)
                self.catch_up()
                self.summarise(self.summary)
                return self._close(exit_code, resumable)
        return None

    def _close(self, exit_code: int, resumable: bool) -> str | None:
        run, self.run = self.run, None
        parts = shlex.quote(str(self.folder / "wandb"))
        with self._undo:
            run.unwatch()  # its hooks would outlive the run, in the user's module
            if self.mode == "disabled":
                return self._plain_finish()
            where = f"wandb sync {parts}/offline-run-*" if run.offline else run.url
            if resumable and not self._stopped_there:
                run.mark_preempting()
            try:
                if not self._borrowed:
                    self._plain_finish(exit_code)
            except TimeoutError:
                return f"wandb sync --no-skip-online {parts}/*run-*"
        if exit_code == 0:
            FINISHED.add(self.id)
        self.link.delivered = self._sent
        with suppress(RunError):  # on a full disk; some rows are then sent twice
            self._store_link()
        return where


def stop_client() -> None:
    import wandb

    with suppress(Exception, SystemExit):  # it exits with the status of its helper process
        wandb.teardown()
