"""The copy of a run in Weights & Biases. The run folder is the record, so nothing that W&B does may end a run."""

import configparser
import netrc
import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from project.run.terminal import notice
from project.settings.compose import PACKAGE
from project.settings.sections import Wandb

__all__: list[str] = []


def has_credentials() -> bool:
    """Look where the client looks. Asking the client would take it online."""
    if os.environ.get("WANDB_API_KEY") or os.environ.get("WANDB_IDENTITY_TOKEN_FILE"):
        return True
    with suppress(OSError, configparser.Error, netrc.NetrcParseError):
        files = configparser.ConfigParser()
        files.read(
            [Path(os.environ.get("WANDB_CONFIG_DIR", "~/.config/wandb")).expanduser() / "settings", "wandb/settings"]
        )
        if any(files.get("default", key, fallback=None) for key in ("api_key", "identity_token_file")):
            return True
        url = os.environ.get("WANDB_BASE_URL") or files.get("default", "base_url", fallback="https://api.wandb.ai")
        return urlsplit(url).netloc in netrc.netrc(os.environ.get("NETRC")).hosts
    return False


class Tracker:
    """One W&B run. Opening the same id again goes on in the same run."""

    def __init__(self, options: Wandb, folder: Path, run_id: str, config: dict[str, Any]) -> None:
        self.run: Any = None
        self.folder = folder
        self.mode: str = options.mode
        if self.mode == "auto":
            self.mode = os.environ.get("WANDB_MODE") or ("online" if has_credentials() else "offline")
        if self.mode == "online":
            with self._guard("the run is logged offline"):
                self._start(options, run_id, config)
            self.mode = "online" if self.run else "offline"
        if self.mode != "disabled" and not self.run:
            with self._guard():
                self._start(options, run_id, config)

    def _start(self, options: Wandb, run_id: str, config: dict[str, Any]) -> None:
        import wandb

        if self.mode == "online" and not has_credentials():
            raise RuntimeError("no credentials; run `wandb login`")
        self.run = wandb.init(
            mode=self.mode,  # type: ignore[arg-type]
            dir=self.folder,
            id=run_id,
            resume="allow" if self.mode == "online" else None,
            project=options.project or os.environ.get("WANDB_PROJECT") or PACKAGE.name,
            entity=options.entity,
            name=options.name or self.folder.name,
            group=options.group,
            tags=options.tags,
            notes=options.notes,
            reinit="create_new",
            settings=wandb.Settings(silent=True, console="off", init_timeout=30, finish_timeout=60),
        )
        self.run.config.update(config, allow_val_change=True)
        # The step is a metric and the x axis. W&B's own counter drops the rows that a resumed run logs again.
        self.run.define_metric("*", step_metric="step")

    @contextmanager
    def _guard(self, outcome: str = "going on without it") -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.run = None
            notice(f"W&B failed ({' '.join(str(error).split())[:200]}); {outcome}")

    def log(self, row: dict[str, Any], tables: dict[str, list[list[Any]]] | None = None) -> None:
        """Log metrics, and tables whose first row is their header."""
        if self.run:
            import wandb

            with self._guard():
                media = {name: wandb.Table(columns=rows[0], data=rows[1:]) for name, rows in (tables or {}).items()}
                self.run.log(row | media)

    def log_model(self, checkpoint: Path) -> None:
        if self.run:
            with self._guard():
                self.run.log_artifact(checkpoint, name=f"model-{self.run.id}", type="model", aliases=["best"])

    def finish(self, exit_code: int = 0) -> str | None:
        """Close the run, and return where to see it: its address, or the command that uploads it."""
        if self.run:
            with self._guard():
                run, self.run = self.run, None
                url = run.url if self.mode == "online" else None
                run.finish(exit_code)
                return url or f"wandb sync {shlex.quote(str(self.folder / 'wandb'))}/offline-run-*"
        return None
