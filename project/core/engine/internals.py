"""Lightning's loops, corrected so that a run can stop and go on anywhere. Only this module uses its private names.

The loops stay Lightning's. They call a `Pauses` callback at the moments for which Lightning has no hook, and without
that callback, as during a `Tuner`'s search, they behave as they ship.
"""

import copy
import warnings
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import fields
from pathlib import Path
from typing import Any

import lightning
import torch
from lightning.pytorch.callbacks import Timer
from lightning.pytorch.loops import _EvaluationLoop, _FitLoop, _TrainingEpochLoop
from lightning.pytorch.loops.fit_loop import RestartStage
from lightning.pytorch.loops.loop import _Loop
from lightning.pytorch.profilers import PassThroughProfiler
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.strategies.launchers import _MultiProcessingLauncher
from lightning.pytorch.trainer import call
from lightning.pytorch.trainer.connectors.checkpoint_connector import _CheckpointConnector
from lightning.pytorch.trainer.connectors.logger_connector.result import _Metadata, _ResultMetric, _Sync
from lightning.pytorch.trainer.connectors.signal_connector import _SignalConnector
from lightning.pytorch.trainer.states import RunningStage, TrainerFn

from ..batch import reseed
from ..callback import CoreCallback
from ..errors import InputError, Interrupted, RunError
from .callbacks.steps import all_reduce_max
from .checkpoint_io import fitting_weights
from .quiet import quieten
from .resume.loaders import ResumableLoader, steady
from .signals import handle_signals, restore_signals


class Pauses(CoreCallback):
    """The moments that the loops add, in the order in which they come. `Cycle` says what happens at each."""

    def before_data(self, trainer: Any) -> None: ...
    def after_start(self, trainer: Any) -> None: ...
    def before_batch(self, trainer: Any) -> None: ...
    def wants_validation(self, trainer: Any, by_lightning: bool) -> bool: ...  # type: ignore[empty-body]
    def validate(self, trainer: Any, run: Any) -> None: ...
    def pause(self, trainer: Any, epoch_ended: bool) -> None: ...
    def after_end(self, trainer: Any) -> None: ...


class Trainer(lightning.Trainer):
    fit_loop: "FitLoop"
    callbacks: list[Any]
    profiler: Any
    log_every_n_steps: int
    _val_check_time_interval: float | None

    def __init__(self, seed: int, **flags: Any) -> None:
        super().__init__(**flags)
        self.seed = seed
        stock = self.fit_loop
        self.fit_loop = FitLoop(self, stock.min_epochs, stock.max_epochs)
        self.fit_loop.epoch_loop = EpochLoop(self, stock.min_steps, stock.max_steps)
        self.fit_loop.epoch_loop.val_loop = ValidationLoop(
            self, TrainerFn.FITTING, RunningStage.VALIDATING, False, False
        )
        self._signal_connector = NoSignals(self)
        self._checkpoint_connector = Restoring(self)
        if type(self.profiler) is PassThroughProfiler:  # it would run a generator around each of 30 hooks a step
            self.profiler.profile = nullcontext  # type: ignore[method-assign,assignment]

    def reseed(self, *key: int | str) -> None:
        seed = reseed(self.seed, *key, self.global_rank)
        device = self.strategy.root_device.type
        if device != "cpu":
            getattr(torch, device).manual_seed(seed)

    def move_to(self, folder: Path) -> None:
        self._default_root_dir = str(folder)

    @property
    def has_time_limit(self) -> bool:
        return any(isinstance(callback, Timer) for callback in self.callbacks)

    @property
    def only_tuning(self) -> bool:
        """`Tuner` calls `fit`, and leaves it again before training."""
        return any(getattr(callback, "_early_exit", False) for callback in self.callbacks)

    def fit(self, *args: Any, **kwargs: Any) -> None:
        launcher = self.strategy.launcher
        spawns = isinstance(launcher, _MultiProcessingLauncher)
        earlier = handle_signals(lambda signum, _: launcher.kill(signum)) if spawns else {}  # type: ignore[union-attr]
        try:
            super().fit(*args, **kwargs)
        finally:
            restore_signals(earlier)
        error = vars(self.state).pop("error", None)
        if error:
            raise error

    def _fit_impl(self, *args: Any, **kwargs: Any) -> None:
        """Lightning calls `on_exception` in the parent of spawned ranks, and reports their errors as tracebacks."""
        if not isinstance(self.strategy.launcher, _MultiProcessingLauncher):
            return super()._fit_impl(*args, **kwargs)
        quieten()
        handle_signals(Interrupted.raise_for)
        try:
            super()._fit_impl(*args, **kwargs)
        except BaseException as error:
            call._interrupt(self, error)
            if not isinstance(error, InputError | RunError | Interrupted):
                raise
            self._teardown()
            vars(self.state)["error"] = error  # the state is what travels back

    def wrap_again(self) -> None:
        """DDP averages the gradients of those parameters only that were trainable when it wrapped the module."""
        if isinstance(self.strategy, DDPStrategy):
            self.strategy.model._remove_autograd_hooks()  # type: ignore[union-attr,operator]
            self.strategy.model = self.lightning_module
            self.strategy.configure_ddp()


class NoSignals(_SignalConnector):
    def register_signal_handlers(self) -> None:
        """Lightning's would exit 0 on SIGTERM, and on SLURM write a checkpoint that any later run there loads."""


class Restoring(_CheckpointConnector):
    _hpc_resume_path = None  # on SLURM, Lightning would silently start from any `hpc_ckpt_*` that it finds

    def restore_model(self) -> None:
        with fitting_weights(self._ckpt_path):
            super().restore_model()


class FitLoop(_FitLoop):
    trainer: Trainer
    epoch_loop: "EpochLoop"
    pauses: Pauses | None = None
    resumable_loaders: tuple[ResumableLoader, ...] = ()
    resuming = False  # from a checkpoint, until the first epoch is under way

    def run(self) -> None:
        self.pauses = next((callback for callback in self.trainer.callbacks if isinstance(callback, Pauses)), None)
        if self.pauses:
            # While `restarting`, Lightning skips hooks and schedulers, repeats a validation, and miscounts steps.
            _Loop.restarting.fset(self, False)  # type: ignore[attr-defined]
            for loop in (self, self.epoch_loop, self.epoch_loop.val_loop):
                loop.on_iteration_done()
            self.pauses.before_data(self.trainer)
        super().run()

    @property
    def skip(self) -> bool:
        return not self.resuming and super().skip  # a run may have been killed between its last step and its end

    @property
    def done(self) -> bool:
        return not self.epoch_loop.owes_validation and super().done

    def setup_data(self) -> None:
        if self._combined_loader is None or (self._should_reload_train_dl and not self.resuming):
            self.trainer.reseed("loaders", self.trainer.current_epoch)
            super().setup_data()

    def _load_combined_loader_states(self) -> None:
        """Lightning's fetcher gets the resumable loaders, while `trainer.train_dataloader` stays the user's own."""
        fetched = self._combined_loader
        assert fetched is not None
        self.stop_workers()
        loaders = [loader.loader if isinstance(loader, ResumableLoader) else loader for loader in fetched.flattened]
        self._combined_loader = copy.copy(fetched)
        self._combined_loader.flattened = loaders
        key = self.trainer.seed, self.trainer.global_rank
        fetched.flattened = [
            loader if hasattr(loader, "resumes_itself") else ResumableLoader(loader, (*key, number))
            for number, loader in enumerate(loaders)
        ]
        self.resumable_loaders = tuple(loader for loader in fetched.flattened if isinstance(loader, ResumableLoader))

    def on_run_start(self) -> None:
        self.trainer.reseed("start")
        super().on_run_start()
        if self.pauses:
            self.pauses.after_start(self.trainer)

    def on_advance_start(self) -> None:
        self.epoch_loop.continues = self.resuming and self.epoch_loop.batch_progress.current.ready > 0
        if self.epoch_loop.continues:
            self._restart_stage = RestartStage.RESTARTED_MID_EPOCH  # which leaves out `on_train_epoch_start`
        self.resuming = False
        self.setup_data()
        self.trainer.reseed("epoch", self.trainer.current_epoch)
        super().on_advance_start()

    def on_advance_end(self) -> None:
        loop = self.epoch_loop
        cut_short = loop.done and not loop.ends_epoch  # by `max_steps`, or by a stop
        self.trainer.reseed("epoch's end", self.trainer.current_epoch)
        super().on_advance_end()
        if self.pauses:
            self.pauses.pause(self.trainer, epoch_ended=not cut_short)

    def on_run_end(self) -> None:
        super().on_run_end()
        if self.pauses:
            self.pauses.after_end(self.trainer)

    def teardown(self) -> None:
        self.stop_workers()
        super().teardown()

    def stop_workers(self) -> None:
        for loader in self.resumable_loaders:
            loader.stop_workers()

    # What a checkpoint needs beyond Lightning's own

    @property
    def loaded_in(self) -> int:
        """The epoch in which the loaders were made."""
        return int(max(self._last_train_dl_reload_epoch, 0))

    @property
    def fetched(self) -> tuple[int, bool]:
        """How many batches of this epoch were handed out, and whether Lightning holds one more."""
        ahead = len(getattr(self._data_fetcher, "batches", ()))
        return (self._data_fetcher.fetched - ahead if self._data_fetcher else 0), bool(ahead)

    @contextmanager
    def as_in_epoch(self, epoch: int) -> Iterator[None]:
        now = self.epoch_progress.current.state_dict()
        self.epoch_progress.current.load_state_dict({"processed": epoch, "completed": epoch})
        try:
            yield
        finally:
            self.epoch_progress.current.load_state_dict(now)

    def go_to(self, epoch: int, batches: int, in_all: int, windows: int, loaded_in: int) -> None:
        """Set the counters. Those that Lightning saved depend on the hook that saved them, and it misreads some."""

        def counts(begun: int, ended: int) -> dict[str, int]:
            return {"ready": begun, "started": begun, "processed": ended, "completed": ended}

        epochs = counts(epoch + (batches > 0), epoch)
        self.epoch_progress.load_state_dict({"total": epochs, "current": epochs})
        within = {"total": counts(in_all, in_all), "current": counts(batches, batches), "is_last_batch": False}
        self.epoch_loop.batch_progress.load_state_dict(within)
        self.epoch_loop._batches_that_stepped = windows
        if loaded_in:
            self._combined_loader = None  # `estimated_stepping_batches` may have made them, as for the first epoch
        self.resuming = True
        with self.as_in_epoch(loaded_in):
            self.setup_data()

    def replay_epoch_start(self, epoch: int) -> None:
        with self.as_in_epoch(epoch), warnings.catch_warnings(action="ignore"):
            self.trainer.reseed("epoch", epoch)
            call._call_callback_hooks(self.trainer, "on_train_epoch_start")
            call._call_lightning_module_hook(self.trainer, "on_train_epoch_start")

    def logged_names(self) -> set[str]:
        """What the module has given to `self.log` in training."""
        return {result.meta.name for result in self.epoch_loop._results.values()}

    def logged_so_far(self) -> list[dict[str, Any]]:
        """The sums behind `self.log(on_epoch=True)`, and each name's latest value."""
        saved = []
        for result in self.epoch_loop._results.values():
            if result.has_reset:
                continue
            meta = {field.name: getattr(result.meta, field.name) for field in fields(result.meta)}
            sync = meta.pop("_sync")
            names = ("value", "cumulated_batch_size", "_forward_cache")
            values = {name: getattr(result, name, None) for name in names}
            saved.append(
                {
                    "meta": meta | {"reduce_fx": meta["reduce_fx"].__name__},
                    "sync": {"_should": sync.should, "rank_zero_only": sync.rank_zero_only},
                    "values": {name: value.detach().cpu() for name, value in values.items() if torch.is_tensor(value)},
                }
            )
        return saved

    def go_on_logging(self, saved: list[dict[str, Any]]) -> None:
        results, strategy = self.epoch_loop._results, self.trainer.strategy
        results.clear()
        for item in saved:
            meta = _Metadata(**item["meta"])
            meta.sync = _Sync(fn=strategy.reduce, **item["sync"])
            result = results[f"{meta.fx}.{meta.name}"] = _ResultMetric(meta, is_tensor="value" in item["values"])
            vars(result).update(item["values"], _update_count=1)
            if not result.is_tensor:
                result.value = self.trainer.lightning_module.get_submodule(meta.metric_attribute or "")  # type: ignore[assignment]
            result.to(strategy.root_device)
        if self.epoch_loop.batch_progress.current.ready:
            self.trainer._logger_connector._first_loop_iter = False  # or the next batch would reset the sums


class EpochLoop(_TrainingEpochLoop):
    trainer: Trainer
    continues = False  # an epoch from the middle
    fetched_before = 0  # in that epoch
    owes_validation = False  # the checkpoint was saved just before one

    @property
    def pauses(self) -> Pauses | None:
        return self.trainer.fit_loop.pauses

    @property
    def windows(self) -> int:
        """Accumulation windows that are behind the run, by which Lightning counts `log_every_n_steps`."""
        return self._batches_that_stepped

    @property
    def mid_window(self) -> bool:
        return self._should_accumulate()

    @property
    def ends_epoch(self) -> bool:
        return self._num_ready_batches_reached()

    @property
    def done(self) -> bool:
        if self.pauses and self.mid_window:  # a stop would throw the window's gradients away
            return self._is_training_done
        return super().done

    def reset(self) -> None:
        if not self.continues:
            super().reset()

    def on_run_start(self, data_fetcher: Any) -> None:
        """Lightning fetches for the first epoch before its hooks have run, and on a resume from the first batch."""
        for loader in self.trainer.fit_loop.resumable_loaders:
            loader.begin(self.trainer.current_epoch)
        iter(data_fetcher)
        data_fetcher.fetched += self.fetched_before if self.continues else 0
        data_fetcher._start_profiler, data_fetcher._stop_profiler = self._on_before_fetch, self._on_after_fetch
        self.look_up_hooks()
        self.continues = False
        if self.owes_validation:
            self.on_advance_end(data_fetcher)

    def look_up_hooks(self) -> None:
        """Once an epoch. Lightning inspects them for every batch, in a twentieth of a small step's time."""
        selector: Any = self.trainer._data_connector._datahook_selector
        selector.get_instance = {name: selector.get_instance(name) for name in selector._valid_hooks}.get
        self.takes_index = "batch_idx" in super()._build_kwargs(OrderedDict(), None, 0)

    def _build_kwargs(self, kwargs: Any, batch: Any, batch_idx: int) -> Any:
        return kwargs | ({"batch": batch, "batch_idx": batch_idx} if self.takes_index else {"batch": batch})

    def advance(self, data_fetcher: Any) -> None:
        if self.pauses:
            self.pauses.before_batch(self.trainer)
        super().advance(data_fetcher)

    def _on_after_fetch(self) -> None:
        super()._on_after_fetch()
        self.trainer.reseed(self.windows, self.batch_progress.current.ready % self.trainer.accumulate_grad_batches)

    def _broadcast_sigterm_tensor(self) -> None:
        """The ranks agree on signals once a step, not before each micro-batch."""

    def _should_check_val_fx(self, data_fetcher: Any) -> bool:
        by_lightning = super()._should_check_val_fx(data_fetcher)
        if not self.pauses:
            return by_lightning
        if self.trainer._val_check_time_interval is not None:  # each rank has read its own clock
            by_lightning = bool(all_reduce_max(self.trainer, by_lightning))
        owed, self.owes_validation = self.owes_validation, False
        return owed or self.pauses.wants_validation(self.trainer, by_lightning)

    def on_advance_end(self, data_fetcher: Any) -> None:
        super().on_advance_end(data_fetcher)
        if self.pauses and not self.mid_window and not self.done:
            self.pauses.pause(self.trainer, epoch_ended=False)


class ValidationLoop(_EvaluationLoop):
    trainer: Trainer

    def run(self) -> Any:
        pauses, loop = self.trainer.fit_loop.pauses, self.trainer.fit_loop.epoch_loop
        if self.trainer.sanity_checking or not pauses:
            return super().run()
        pauses.validate(self.trainer, super().run)
        self.trainer.reseed("after validation", loop.windows)

    def setup_data(self) -> None:
        if self._combined_loader is None or self._should_reload_val_dl:
            self.trainer.reseed("validation loaders")
            super().setup_data()
            combined = self._combined_loader
            if combined is not None:
                key = "validation", self.trainer.seed, self.trainer.global_rank
                combined.flattened = [
                    steady(loader, key)[0] if getattr(loader, "num_workers", 0) else loader
                    for loader in combined.flattened
                ]

    def teardown(self) -> None:
        """A traceback would keep the workers alive, and they do not obey the SIGTERM with which Python ends them."""
        for batches in getattr(getattr(self._combined_loader, "_iterator", None), "iterators", ()):
            getattr(batches, "_shutdown_workers", int)()
        super().teardown()

    def reset(self) -> None:
        self.trainer.reseed("validation", self.trainer.fit_loop.epoch_loop.windows)
        super().reset()

    def _evaluation_step(self, batch: Any, batch_idx: int, dataloader_idx: int, dataloader_iter: Any) -> None:
        """A loader draws a seed for its workers, unless they are still there from before the run was stopped."""
        self.trainer.reseed("validation", self.trainer.fit_loop.epoch_loop.windows, dataloader_idx, batch_idx)
        super()._evaluation_step(batch, batch_idx, dataloader_idx, dataloader_iter)
