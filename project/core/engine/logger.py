"""What `self.logger` is in a module: Lightning's WandbLogger, which also writes to the run folder."""

import filecmp
import itertools
import json
import re
import shutil
import tempfile
import warnings
from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.loggers import WandbLogger
from lightning.pytorch.loggers.logger import DummyLogger
from PIL import Image
from torch import nn

from ..runs import folder as runs
from ..runs.files import atomic
from ..runs.redaction import ignored_secrets, secrets_in, without
from ..runs.tracking import Tracker, columns
from ..settings.compose import Settings, plain, under
from ..settings.sections import Wandb
from .checkpoint_io import read_checkpoint


def as_picture(image: Any) -> Any:
    """An array may have its channels first or last, and floats outside [0, 1] are stretched. W&B takes all else."""
    if not isinstance(image, torch.Tensor | np.ndarray):
        return image
    pixels = image.detach().cpu() if isinstance(image, torch.Tensor) else torch.tensor(image.copy())
    if pixels.ndim == 4:
        return Image.fromarray(np.hstack([as_picture(one) for one in image]))
    if pixels.ndim == 3 and pixels.size(0) in (1, 3, 4) and (torch.is_tensor(image) or pixels.size(2) > 4):
        pixels = pixels.permute(1, 2, 0)
    if pixels.is_floating_point() or pixels.dtype == torch.bool:
        pixels = pixels.float().nan_to_num()
        if pixels.min() < 0 or pixels.max() > 1:
            pixels = (pixels - pixels.min()) / (pixels.max() - pixels.min()).clamp(min=1e-12)
        pixels = (pixels * 255).round()
    return Image.fromarray(np.asarray(pixels.squeeze(-1).byte()))


def as_array(values: Any) -> np.ndarray:
    return values.detach().cpu().float().numpy() if isinstance(values, torch.Tensor) else np.asarray(values)


def as_json(value: Any) -> Any:
    if isinstance(value, Mapping | Namespace):
        return dict(vars(value) if isinstance(value, Namespace) else value)
    return plain(value) if isinstance(value, np.generic) else getattr(value, "__name__", None) or str(value)


class RunLogger(WandbLogger):
    """Gathers the numbers that are logged during a step, so that the step becomes one row. Media go out at once."""

    name, version = "lightning", ""  # `ModelCheckpoint` makes its folder of these

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path
        self.values: dict[str, float] = {}
        self.epoch: dict[str, int] = {}  # what Lightning adds to each row; only W&B gets it
        self.tracker: Tracker | None = None  # on the first rank, while the run is open
        self.settings: Settings = {}
        self.sections: dict[str, Mapping[str, Any]] = {}  # the hyperparameters of `model` and of `data`
        self.early: list[Callable[[], None]] = []  # calls from before the run was open
        self.watched = 0  # models
        self.written: set[Path] = set()  # in media/, by this process

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"tracker": None}  # WandbLogger's would start a run

    def open(
        self, trainer: Trainer, module: LightningModule, config: Mapping[str, Any], objects: Settings, run_id: str
    ) -> Tracker:
        """Start the W&B run, or go on with it. `objects` are the settings of what was given in Python."""
        self.settings = columns(config) | objects | {"trainer.precision": trainer.precision}
        parts = {"model": module, "data": getattr(trainer, "datamodule", None)}
        self.sections = {section: part.hparams for section, part in parts.items() if part is not None}
        secrets = ignored_secrets(self.settings, **parts)
        self.tracker = tracker = Tracker(Wandb(**config["wandb"]), self.path, run_id, self.settings, secrets)
        tracker.step, tracker.keep = lambda: trainer.global_step, self.keep
        while self.early:
            self.early.pop(0)()
        return tracker

    @contextmanager
    def holding_back(self) -> Iterator[list[Mapping[str, Any]]]:
        """Gathers the media of an evaluation, as only its end tells whether they are the run's own."""
        rows: list[Mapping[str, Any]] = []
        self.tracker = tracker = Tracker(Wandb(mode="disabled"), self.path, "", {})
        tracker.keep = lambda row, step: rows.append(dict(row))
        try:
            yield rows
        finally:
            self.tracker = None
            tracker.finish(0)

    @property
    def save_dir(self) -> str:
        return str(self.path)

    log_dir = save_dir

    @property
    def experiment(self) -> Any:
        """The W&B run; where there is none, an object that takes any call."""
        return Experiment(self, self.tracker) if self.tracker and self.tracker.run else DummyLogger().experiment

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        others = {}
        for key, value in metrics.items():
            if key == "epoch":
                self.epoch = {key: int(value)}
            elif isinstance(value, int | float | np.number) or (torch.is_tensor(value) and value.numel() == 1):
                self.values[key] = value if isinstance(value, int) else float(value)
            else:
                others[key] = value
        if others and self.tracker:
            self.tracker.log_users_row(others, step)

    def log_hyperparams(self, params: dict[str, Any] | Namespace, *args: Any, **kwargs: Any) -> None:
        """A hyperparameter of the module is the column `model.NAME`, as on the command line."""
        if not self.tracker:
            return self.early.append(partial(self.log_hyperparams, params))
        named = {}
        for name, value in (vars(params) if isinstance(params, Namespace) else params).items():
            key = next((f"{section}.{name}" for section, own in self.sections.items() if name in own), str(name))
            if key == name or not (key in self.settings or under(self.settings, key) or str(name).startswith("_")):
                named[key] = value
        # WandbLogger calls each callable to name it, which may build a network and so draw random numbers.
        self.tracker.configure(columns(json.loads(json.dumps(named, default=as_json, skipkeys=True))))

    def watch(self, model: nn.Module, log: Any = "gradients", log_freq: int = 100, log_graph: bool = True) -> None:
        if not self.tracker:
            return self.early.append(partial(self.watch, model, log, log_freq, log_graph))
        # W&B refuses a second graph of one model, as on a resume. It also numbers the models of a whole process in
        # its charts' names, which would then differ between the runs of a notebook.
        log_graph &= not getattr(model, "_wandb_watch_called", False)
        self.experiment.watch(model, log=log, log_freq=log_freq, log_graph=log_graph, idx=self.watched)
        self.watched += 1

    def log_image(self, key: str, images: Sequence[Any], step: int | None = None, **kwargs: Any) -> None:
        super().log_image(key, [as_picture(image) for image in images], step, **kwargs)

    def log_audio(self, *args: Any, **kwargs: Any) -> None:
        self._encode("audio", partial(super().log_audio, *args, **kwargs))

    def log_video(self, *args: Any, **kwargs: Any) -> None:
        self._encode("video", partial(super().log_video, *args, **kwargs))

    def _encode(self, kind: str, log: Callable[[], None]) -> None:
        """W&B needs further packages to encode an array, and names them in its error."""
        if self.tracker:
            import wandb

            with self.tracker.guard(f"going on without that {kind}", ends=kind, errors=wandb.Error):
                log()

    def log_checkpoint(self, path: Path, metadata: Mapping[str, Any], weights_only: bool) -> None:
        """Upload it as the run's model. Secrets among its hyperparameters stay here."""
        assert self.tracker
        with self.tracker.guard("the model is not stored there"), tempfile.TemporaryDirectory(dir=self.path) as folder:
            checkpoint = read_checkpoint(path, weights_only)
            secrets = self.tracker.secrets | secrets_in(*self.sections.values())
            public = without(checkpoint, secrets)
            if public is not checkpoint:
                path = Path(folder, path.name)
                torch.save(public, path)
            self.tracker.log_model(path, metadata)

    def keep(self, row: Mapping[str, Any], step: int) -> None:
        """Copy a row's media to `media/`. The latest table of each key is a CSV file in the run folder."""
        import wandb

        for key, value in row.items():
            if isinstance(value, wandb.Table):
                runs.write_tables(self.path, {key: [value.columns, *value.data]})
            items = value if isinstance(value, list | tuple) else [value]
            kinds = wandb.Image | wandb.Audio | wandb.Video | wandb.Html
            files = [Path(item._path) for item in items if isinstance(item, kinds) and item._path]
            for file in filter(Path.is_file, files):  # the others are addresses
                self._copy(file, f"{re.sub(r'[^A-Za-z0-9_-]', '_', key)}-{step:06d}", numbered=len(files) > 1)

    def _copy(self, file: Path, name: str, numbered: bool) -> None:
        """To the first free name. A resumed run that logs the same file again finds it there."""
        for number in itertools.count():
            copy = self.path / "media" / f"{name}{f'-{number}' if number or numbered else ''}{file.suffix}"
            if copy not in self.written and (not copy.exists() or filecmp.cmp(file, copy, shallow=False)):
                break
        self.written.add(copy)
        with atomic(copy) as unfinished:
            shutil.copy(file, unfinished)


class Experiment:
    """`logger.experiment`: the W&B run, whose errors become notes, with the methods of TensorBoard's writer."""

    _logger: RunLogger
    _tracker: Tracker
    _run: Any

    def __init__(self, logger: RunLogger, tracker: Tracker) -> None:
        vars(self).update(_logger=logger, _tracker=tracker, _run=tracker.run)

    def __setattr__(self, name: str, value: Any) -> None:
        with self._tracker.guard(f"going on without `{name}`"):
            setattr(self._run, name, value)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # as when it is copied
            raise AttributeError(name)
        if name.startswith("add_"):
            return lambda *args, **kwargs: warnings.warn(f"W&B has nothing like `{name}`; skipped", stacklevel=2)
        found = getattr(self._run, name)
        if not callable(found) or name == "use_artifact":  # the caller cannot go on without that one's result
            return found

        def guarded(*args: Any, **kwargs: Any) -> Any:
            with self._tracker.guard(f"going on without `{name}`", ends=name):
                return found(*args, **kwargs)

        return guarded

    def add_scalar(self, tag: str, scalar_value: Any, *args: Any, **kwargs: Any) -> None:
        """It joins the row of the current step, as do the media below: a `global_step` may count anything."""
        self._logger.log_metrics({tag: float(scalar_value)})

    def add_scalars(self, main_tag: str, tag_scalar_dict: Mapping[str, Any], *args: Any, **kwargs: Any) -> None:
        for tag, value in tag_scalar_dict.items():
            self.add_scalar(f"{main_tag}/{tag}", value)

    def add_image(
        self, tag: str, img_tensor: Any, global_step: Any = None, walltime: Any = None, dataformats: str = "CHW"
    ) -> None:
        pixels, axes = torch.as_tensor(img_tensor), dataformats.upper()
        for missing in set("NC") - set(axes):
            pixels, axes = pixels[None], missing + axes
        self._logger.log_image(tag, list(pixels.permute([axes.index(axis) for axis in "NCHW"])))

    def add_images(
        self, tag: str, img_tensor: Any, global_step: Any = None, walltime: Any = None, dataformats: str = "NCHW"
    ) -> None:
        self.add_image(tag, img_tensor, dataformats=dataformats)

    def add_figure(self, tag: str, figure: Any, global_step: Any = None, close: bool = True, **kwargs: Any) -> None:
        from matplotlib import pyplot

        figures = figure if isinstance(figure, list) else [figure]
        self._logger.log_image(tag, figures)
        for drawn in figures if close else []:
            pyplot.close(drawn)

    def add_histogram(self, tag: str, values: Any, *args: Any, **kwargs: Any) -> None:
        import wandb

        self._logger.log_metrics({tag: wandb.Histogram(as_array(values).ravel())})

    def add_text(self, tag: str, text_string: str, *args: Any, **kwargs: Any) -> None:
        self._logger.log_text(tag, ["text"], [[text_string]])

    def add_audio(self, tag: str, snd_tensor: Any, global_step: Any = None, sample_rate: int = 44100, **_: Any) -> None:
        self._logger.log_audio(tag, [as_array(snd_tensor).ravel()], sample_rate=[sample_rate])

    def add_hparams(self, hparam_dict: dict[str, Any], metric_dict: Mapping[str, Any], *args: Any, **_: Any) -> None:
        self._logger.log_hyperparams(hparam_dict)
        self._logger.log_metrics(metric_dict)

    def flush(self) -> None:
        """Nothing waits to be written."""

    close = flush
