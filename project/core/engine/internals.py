"""Lightning's loops, corrected so that a run can stop and go on anywhere. Only this module uses its private names.

The loops stay Lightning's. They call a `Pauses` callback at the moments for which Lightning has no hook, and without
that callback, as during a `Tuner`'s search, they behave as they ship.

Each method that replaces one of Lightning's is marked `@override`, and a test fails once Lightning changes the original.
"""

import copy
import math
import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any, TypeVar, cast

import lightning
import torch
from lightning import Callback
from lightning.pytorch.callbacks import Timer
from lightning.pytorch.core.mixins.hparams_mixin import _given_hyperparameters_context
from lightning.pytorch.loops import _EvaluationLoop, _FitLoop, _TrainingEpochLoop
from lightning.pytorch.loops.fetchers import _PrefetchDataFetcher
from lightning.pytorch.loops.fit_loop import RestartStage
from lightning.pytorch.loops.loop import _Loop
from lightning.pytorch.profilers import PassThroughProfiler
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.strategies.launchers import _MultiProcessingLauncher
from lightning.pytorch.trainer import call
from lightning.pytorch.trainer.connectors.checkpoint_connector import _CheckpointConnector
from lightning.pytorch.trainer.connectors.data_connector import _parse_num_batches
from lightning.pytorch.trainer.connectors.logger_connector.result import (
    _Metadata,
    _ResultCollection,
    _ResultMetric,
    _Sync,
)
from lightning.pytorch.trainer.connectors.signal_connector import _SignalConnector
from lightning.pytorch.trainer.states import RunningStage, TrainerFn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader
from torch.utils.data.dataloader import _MultiProcessingDataLoaderIter
from typing_extensions import override

from ..batch import reseed
from ..callback import CoreCallback
from ..errors import InputError, Interrupted, RunError
from ..runs.terminal import say_once
from .checkpoint_io import fitting_weights
from .quiet import quieten
from .resume.loaders import ResumableLoader
from .resume.position import Position
from .resume.readers import Reader
from .resume.roots import UNFINISHED, begin_watch
from .resume.watch import Snapshot, Watch
from .signals import handle_signals, restore_signals
from .whole_sets import as_whole_world, make_whole

Found = TypeVar("Found", bound=Callback)

# How a checkpoint holds what was logged: these arguments of `self.log`, and by our names these of Lightning's tensors.
LOG_ARGUMENTS = ("name", "prog_bar", "logger", "on_step", "on_epoch", "add_dataloader_idx", "metric_attribute")
LOG_VALUES = {"total": "value", "weight": "cumulated_batch_size", "latest": "_forward_cache"}


def given_hyperparameters(values: dict[str, Any]) -> AbstractContextManager[None]:
    """Within this, `save_hyperparameters()` keeps `values`. Only LightningCLI has a public way to that."""
    return _given_hyperparameters_context(values, "lightning.pytorch.cli.instantiate_module")


def batches_done(trainer: lightning.Trainer) -> int:
    """In the current epoch."""
    return trainer.fit_loop.epoch_loop.batch_progress.current.ready


def position_in(checkpoint: dict[str, Any], accumulation: int) -> Position:
    """Of a checkpoint that has only Lightning's own counters."""
    loop = checkpoint["loops"]["fit_loop"]
    epochs, batches = loop["epoch_progress"]["current"], loop["epoch_loop.batch_progress"]
    windows, in_all = loop["epoch_loop.state_dict"]["_batches_that_stepped"], batches["total"]["processed"]
    if epochs["processed"] >= epochs["started"] and batches["is_last_batch"]:
        return Position(epochs["processed"], 0, in_all, windows, accumulation)
    if batches["is_last_batch"]:
        return Position(epochs["processed"] + 1, 0, in_all, windows + 1, accumulation)
    done = batches["current"]["processed"] // accumulation * accumulation
    return Position(max(epochs["started"] - 1, 0), done, in_all, max(windows, in_all // accumulation), accumulation)


class Pauses(CoreCallback):
    """The moments that the loops add, in the order in which they come. `Cycle` says what happens at each."""

    def before_data(self, trainer: "Trainer") -> None: ...
    def after_start(self, trainer: "Trainer") -> None: ...
    def before_batch(self, trainer: "Trainer") -> None: ...
    def wants_validation(self, trainer: "Trainer", by_lightning: bool) -> bool: ...  # type: ignore[empty-body]
    def validate(self, trainer: "Trainer", run: Callable[[], Any]) -> None: ...
    def pause(self, trainer: "Trainer", epoch_ended: bool) -> None: ...
    def after_end(self, trainer: "Trainer") -> None: ...


class Trainer(lightning.Trainer):
    fit_loop: "FitLoop"
    callbacks: list[Callback]
    datamodule: lightning.LightningDataModule | None
    profiler: Any
    log_every_n_steps: int
    reload_dataloaders_every_n_epochs: int
    overfit_batches: int | float
    watch: Watch  # over the user's objects, from before a fit loads its checkpoint
    at_loading: Snapshot | None = None  # those objects, as the training loaders were made from them
    from_python = False  # some of them were given there
    everyone: torch.distributed.ProcessGroup | None = None  # all ranks, while the default group is another
    _val_check_time_interval: float | None

    def __init__(self, seed: int, **flags: Any) -> None:
        super().__init__(**flags)
        self.seed = seed
        stock = self.fit_loop
        self.fit_loop = FitLoop(self, stock.min_epochs, stock.max_epochs)
        self.fit_loop.epoch_loop = EpochLoop(self, stock.min_steps, stock.max_steps)
        self.fit_loop.epoch_loop._results = Results(training=True)
        self.fit_loop.epoch_loop.val_loop = ValidationLoop(
            self, TrainerFn.FITTING, RunningStage.VALIDATING, False, False
        )
        modes: dict[str, Any] = {"inference_mode": self.validate_loop.inference_mode}
        self.validate_loop = EvaluationLoop(self, TrainerFn.VALIDATING, RunningStage.VALIDATING, **modes)
        self.test_loop = EvaluationLoop(self, TrainerFn.TESTING, RunningStage.TESTING, **modes)
        self._signal_connector = NoSignals(self)
        self._checkpoint_connector = Restoring(self)
        if type(self.profiler) is PassThroughProfiler:  # it would run a generator around each of 30 hooks a step
            self.profiler.profile = nullcontext  # type: ignore[method-assign,assignment]

    def find(self, kind: type[Found]) -> Found:
        return next(callback for callback in self.callbacks if isinstance(callback, kind))

    def all_reduce_max(self, value: int) -> int:
        """The largest of the ranks' values, so that all of them take the same branch."""
        return self.all_reduce(value, torch.distributed.ReduceOp.MAX)

    def all_reduce_min(self, value: int) -> int:
        return self.all_reduce(value, torch.distributed.ReduceOp.MIN)

    def all_reduce(self, value: int, operation: Any) -> int:
        if self.world_size == 1:
            return value
        result = torch.tensor(int(value), device=self.strategy.root_device)
        torch.distributed.all_reduce(result, operation, self.everyone)  # `strategy.reduce` would add a barrier
        return int(result)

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

    @override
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
        UNFINISHED.pop(self.default_root_dir, None)

    @override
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

    def save_with(self, path: Path, more: dict[str, Any]) -> None:
        """`save_checkpoint`, with entries that the files of the user's own `ModelCheckpoint` must not have."""
        self.strategy.save_checkpoint(self._checkpoint_connector.dump_checkpoint(weights_only=False) | more, path)
        self.strategy.barrier()

    # Where the run is

    @property
    def windows(self) -> int:
        """Accumulation windows that are behind the run, by which Lightning counts `log_every_n_steps`."""
        return self.fit_loop.epoch_loop._batches_that_stepped

    @property
    def mid_window(self) -> bool:
        return self.fit_loop.epoch_loop._should_accumulate()

    @property
    def logs_this_window(self) -> bool:
        return (self.windows + 1) % self.log_every_n_steps == 0

    @property
    def ends_epoch(self) -> bool:
        return self.fit_loop.epoch_loop._num_ready_batches_reached()

    def is_done(self, epoch_ended: bool) -> bool:
        return self.fit_loop.done or (not epoch_ended and self.fit_loop.epoch_loop.done)

    def epoch_steps(self, accumulation: int) -> int:
        """0 if the data has no length."""
        return 0 if self.num_training_batches == math.inf else math.ceil(self.num_training_batches / accumulation)

    @property
    def resumable_loaders(self) -> tuple[ResumableLoader, ...]:
        return self.fit_loop.resumable_loaders

    @property
    def validation_loop(self) -> "ValidationLoop":
        return cast(ValidationLoop, self.fit_loop.epoch_loop.val_loop)

    @property
    def fetched_ahead(self) -> int:
        """Batches that Lightning has fetched and not yet handed out."""
        fetcher = self.fit_loop._data_fetcher
        return len(fetcher.batches) if isinstance(fetcher, _PrefetchDataFetcher) else 0

    @property
    def samples_drawn(self) -> int | None:
        """For the current batch, by the sampler of the first loader, if it has one."""
        loaders = self.resumable_loaders
        return loaders[0].drawn if loaders and not self.fetched_ahead else None

    def position(self, accumulation: int, epoch_ended: bool) -> Position:
        loop, batches = self.fit_loop, self.fit_loop.epoch_loop.batch_progress
        return Position(
            epoch=self.current_epoch if epoch_ended else loop.epoch_progress.current.started - 1,  # type: ignore[attr-defined]
            batches=0 if epoch_ended else batches.current.ready,
            in_all=batches.total.ready,
            windows=self.windows,
            accumulation=accumulation,
            loaded_in=int(max(loop._last_train_dl_reload_epoch, 0)),
            fetched=loop._data_fetcher.fetched - self.fetched_ahead if loop._data_fetcher else 0,
            ends_epoch=self.ends_epoch,
            stopping=self.should_stop,
        )

    def go_to(self, position: Position) -> None:
        """Set the counters. Those that Lightning saved depend on the hook that saved them, and it misreads some."""

        def counts(begun: int, ended: int) -> dict[str, int]:
            return {"ready": begun, "started": begun, "processed": ended, "completed": ended}

        loop, epoch_loop = self.fit_loop, self.fit_loop.epoch_loop
        epochs = counts(position.epoch + (position.batches > 0), position.epoch)
        loop.epoch_progress.load_state_dict({"total": epochs, "current": epochs})
        total, current = (counts(done, done) for done in (position.in_all, position.batches))
        epoch_loop.batch_progress.load_state_dict({"total": total, "current": current, "is_last_batch": False})
        epoch_loop._batches_that_stepped = position.windows
        loop._combined_loader = None  # `estimated_stepping_batches` may have made them, with other attributes
        loop.resuming = True
        with loop.as_in_epoch(position.loaded_in):
            loop.setup_data()
        epoch_loop.fetched_before = position.batches if position.fetched is None else position.fetched
        epoch_loop.owes_validation = position.before_validation
        epoch_loop.batch_progress.is_last_batch = position.before_validation and position.ends_epoch

    def validate_once_more(self) -> None:
        """After training has ended."""
        self.validating = True
        self.validation_loop.run()
        self.training = True

    def call_epoch_start(self, epoch: int) -> None:
        with self.fit_loop.as_in_epoch(epoch), warnings.catch_warnings(action="ignore"):
            self.reseed("epoch", epoch)
            call._call_callback_hooks(self, "on_train_epoch_start")
            call._call_lightning_module_hook(self, "on_train_epoch_start")

    @property
    def syncs_buffers(self) -> bool | None:
        """Whether DDP's next forward pass does. None on one device."""
        wrapped = self.strategy.model
        return wrapped.require_forward_param_sync if isinstance(wrapped, DistributedDataParallel) else None

    def skip_buffer_sync(self) -> None:
        if isinstance(self.strategy.model, DistributedDataParallel):
            self.strategy.model.require_forward_param_sync = False

    # What the module has given to `self.log` in training

    def logged_names(self) -> set[str]:
        return {result.meta.name for result in self.fit_loop.epoch_loop._results.values()}

    def logged_so_far(self) -> list[dict[str, Any]]:
        """For each name: the arguments of `self.log`, and the sums so far. A torchmetric keeps its own."""
        return [
            {name: getattr(result.meta, name) for name in LOG_ARGUMENTS}
            | {key: tensor_or_none(getattr(result, name, None)) for key, name in LOG_VALUES.items()}
            | {
                "hook": result.meta.fx,
                "reduce_fx": result.meta.reduce_fx.__name__,
                "sync_dist": result.meta.sync.should,
                "rank_zero_only": result.meta.sync.rank_zero_only,
            }
            for result in self.fit_loop.epoch_loop._results.values()
            if not result.has_reset
        ]

    def go_on_logging(self, saved: list[dict[str, Any]]) -> None:
        results = self.fit_loop.epoch_loop._results
        results.clear()
        for item in saved:
            meta = _Metadata(item["hook"], reduce_fx=item["reduce_fx"], **{name: item[name] for name in LOG_ARGUMENTS})
            meta.sync = _Sync(self.strategy.reduce, item["sync_dist"], item["rank_zero_only"])
            result = results[f"{meta.fx}.{meta.name}"] = _ResultMetric(meta, is_tensor=item["total"] is not None)
            values = {name: item[key] for key, name in LOG_VALUES.items() if item[key] is not None}
            vars(result).update(values, _update_count=1)
            if not result.is_tensor:
                result.value = self.lightning_module.get_submodule(meta.metric_attribute or "")  # type: ignore[assignment]
            _ResultMetric.to(result, self.strategy.root_device)
        if batches_done(self):
            self._logger_connector._first_loop_iter = False  # or the next batch would reset the sums


def tensor_or_none(value: Any) -> torch.Tensor | None:
    return value if isinstance(value, torch.Tensor) else None


class NoSignals(_SignalConnector):
    @override
    def register_signal_handlers(self) -> None:
        """Lightning's would exit 0 on SIGTERM, and on SLURM write a checkpoint that any later run there loads."""


class Restoring(_CheckpointConnector):
    trainer: Trainer

    @property
    @override
    def _hpc_resume_path(self) -> None:
        """On SLURM, Lightning would silently start from any `hpc_ckpt_*` that it finds."""

    @override
    def _restore_modules_and_callbacks(self, *args: Any, **kwargs: Any) -> None:
        """Here the objects are whole, and still the same in a resumed run as in a new one. No hook has that moment."""
        if self.trainer.state.fn == TrainerFn.FITTING:
            self.trainer.watch = begin_watch(self.trainer, self.trainer.from_python)
            self.trainer.fit_loop._combined_loader = None
        super()._restore_modules_and_callbacks(*args, **kwargs)

    @override
    def restore_model(self) -> None:
        with fitting_weights(self._ckpt_path):
            super().restore_model()


class FitLoop(_FitLoop):
    trainer: Trainer
    epoch_loop: "EpochLoop"
    pauses: Pauses | None = None
    resumable_loaders: tuple[ResumableLoader, ...] = ()
    resuming = False  # from a checkpoint, until the first epoch is under way

    @override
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
    @override
    def skip(self) -> bool:
        return not self.resuming and super().skip  # a run may have been killed between its last step and its end

    @property
    @override
    def done(self) -> bool:
        return not self.epoch_loop.owes_validation and super().done

    @override
    def setup_data(self) -> None:
        if self._combined_loader is None or (self._should_reload_train_dl and not self.resuming):
            self.trainer.reseed("loaders", self.trainer.current_epoch)
            self.trainer.at_loading = self.trainer.watch.snapshot() if hasattr(self.trainer, "watch") else None
            super().setup_data()

    @override
    def _load_combined_loader_states(self) -> None:
        """Lightning's fetcher gets the resumable loaders, while `trainer.train_dataloader` stays the user's own."""
        fetched = self._combined_loader
        assert fetched is not None
        self.stop_workers()
        loaders = [loader.loader if isinstance(loader, ResumableLoader) else loader for loader in fetched.flattened]
        self._combined_loader = copy.copy(fetched)
        self._combined_loader.flattened = loaders
        if not hasattr(self.trainer, "watch"):  # `setup` has asked for the run's length, and they will be made again
            return
        key, watch = (self.trainer.seed, self.trainer.global_rank), self.trainer.watch
        watch.add("train_dataloader", [loader for loader in loaders if not hasattr(loader, "resumes_itself")])
        self.resumable_loaders = tuple(ResumableLoader(each, (*key, n), watch) for n, each in enumerate(loaders))
        fetched.flattened = list(self.resumable_loaders)

    @override
    def on_run_start(self) -> None:
        self.trainer.reseed("start")
        super().on_run_start()
        if self.pauses:
            self.pauses.after_start(self.trainer)

    @override
    def on_advance_start(self) -> None:
        self.epoch_loop.continues = self.resuming and self.epoch_loop.batch_progress.current.ready > 0
        if self.epoch_loop.continues:
            self._restart_stage = RestartStage.RESTARTED_MID_EPOCH  # which leaves out `on_train_epoch_start`
        self.resuming = False
        self.setup_data()
        self.trainer.reseed("epoch", self.trainer.current_epoch)
        super().on_advance_start()

    @override
    def on_advance_end(self) -> None:
        loop = self.epoch_loop
        cut_short = loop.done and not self.trainer.ends_epoch  # by `max_steps`, or by a stop
        self.trainer.reseed("epoch's end", self.trainer.current_epoch)
        super().on_advance_end()
        if self.pauses:
            self.pauses.pause(self.trainer, epoch_ended=not cut_short)

    @override
    def on_run_end(self) -> None:
        super().on_run_end()
        if self.pauses:
            self.pauses.after_end(self.trainer)

    @override
    def teardown(self) -> None:
        self.stop_workers()
        super().teardown()

    def stop_workers(self) -> None:
        for loader in self.resumable_loaders:
            loader.stop_workers()

    @contextmanager
    def as_in_epoch(self, epoch: int) -> Iterator[None]:
        now = self.epoch_progress.current.state_dict()
        self.epoch_progress.current.load_state_dict({"processed": epoch, "completed": epoch})
        try:
            yield
        finally:
            self.epoch_progress.current.load_state_dict(now)


class Logged(_ResultMetric):
    @override
    def to(self, *args: Any, **kwargs: Any) -> _ResultMetric:
        """Each `self.log` moves it to the value's device, by a deep copy that takes a fifth of a small step's time."""
        return self if self.is_tensor and args == (self.value.device,) else super().to(*args, **kwargs)


class Results(_ResultCollection):
    def __setitem__(self, key: str, result: _ResultMetric) -> None:
        result.__class__ = Logged
        super().__setitem__(key, result)


class EpochLoop(_TrainingEpochLoop):
    trainer: Trainer
    continues = False  # an epoch from the middle
    fetched_before = 0  # in that epoch
    owes_validation = False  # the checkpoint was saved just before one

    @property
    def pauses(self) -> Pauses | None:
        return self.trainer.fit_loop.pauses

    @property
    @override
    def done(self) -> bool:
        if self.pauses and self.trainer.mid_window:  # a stop would throw the window's gradients away
            return self._is_training_done
        return super().done

    @override
    def reset(self) -> None:
        if not self.continues:
            super().reset()

    @override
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

    @override
    def _build_kwargs(self, kwargs: Any, batch: Any, batch_idx: int) -> Any:
        return kwargs | ({"batch": batch, "batch_idx": batch_idx} if self.takes_index else {"batch": batch})

    @override
    def advance(self, data_fetcher: Any) -> None:
        if self.pauses:
            self.pauses.before_batch(self.trainer)
        super().advance(data_fetcher)

    @override
    def _on_after_fetch(self) -> None:
        super()._on_after_fetch()
        self.trainer.reseed(
            self.trainer.windows, self.batch_progress.current.ready % self.trainer.accumulate_grad_batches
        )

    @override
    def _broadcast_sigterm_tensor(self) -> None:
        """The ranks agree on signals once a step, not before each micro-batch."""

    @override
    def _should_check_val_fx(self, data_fetcher: Any) -> bool:
        by_lightning = super()._should_check_val_fx(data_fetcher)
        if not self.pauses:
            return by_lightning
        if self.trainer._val_check_time_interval is not None:  # each rank has read its own clock
            by_lightning = bool(self.trainer.all_reduce_max(by_lightning))
        owed, self.owes_validation = self.owes_validation, False
        return owed or self.pauses.wants_validation(self.trainer, by_lightning)

    @override
    def on_advance_end(self, data_fetcher: Any) -> None:
        super().on_advance_end(data_fetcher)
        if self.pauses and not self.trainer.mid_window and not self.done:
            self.pauses.pause(self.trainer, epoch_ended=False)


class EvaluationLoop(_EvaluationLoop):
    """Counts each sample once, on any number of ranks."""

    trainer: Trainer
    whole = False  # each rank evaluates all of the data
    alone: torch.distributed.ProcessGroup | None = None  # this rank

    @override
    def setup_data(self) -> None:
        before = self._combined_loader
        super().setup_data()
        if self.trainer.world_size > 1 and self._combined_loader not in (None, before):
            self.avoid_padding(self._combined_loader.flattened)  # type: ignore[union-attr]

    def avoid_padding(self, loaders: list[Any]) -> None:
        self.whole = make_whole(loaders)
        if self.whole:
            limit = getattr(self.trainer, f"limit_{self._stage.dataloader_prefix}_batches")
            self._max_batches = [_parse_num_batches(self._stage, len(loader), limit) for loader in loaders]
            self.alone = self.alone or torch.distributed.new_subgroups(1)[0]
        if self.whole and self.trainer.is_global_zero:
            size = f"a multiple of {self.trainer.world_size} samples"
            say_once(f"each device evaluates the whole set, so that no sample counts twice; with {size} they share it")

    @override
    def run(self) -> Any:
        with ExitStack() as self.apart:
            outputs = super().run()
        if self.whole:  # random transforms differ, and the ranks' schedulers must not
            metrics, device = self.trainer.callback_metrics, self.trainer.strategy.root_device
            first = self.trainer.strategy.broadcast({name: value.cpu() for name, value in metrics.items()})
            metrics.update({name: value.to(device) for name, value in first.items()})
        return outputs

    @override
    def _on_evaluation_epoch_start(self, *args: Any, **kwargs: Any) -> None:
        if self.whole and self.alone:
            self.trainer.everyone = self.apart.enter_context(as_whole_world(self.alone))
            self.apart.callback(setattr, self.trainer, "everyone", None)
        super()._on_evaluation_epoch_start(*args, **kwargs)

    @override
    def _on_evaluation_end(self, *args: Any, **kwargs: Any) -> None:
        self.apart.close()
        super()._on_evaluation_end(*args, **kwargs)


class ValidationLoop(EvaluationLoop):
    """The one inside a fit."""

    own: tuple[Any, ...] = ()  # the user's loaders
    at_fork: Snapshot | None = None  # their objects, as persistent workers got them

    @override
    def run(self) -> Any:
        pauses = self.trainer.fit_loop.pauses
        if self.trainer.sanity_checking or not pauses:
            return super().run()
        pauses.validate(self.trainer, super().run)
        self.trainer.reseed("after validation", self.trainer.windows)

    @override
    def setup_data(self) -> None:
        if self._combined_loader is None or self._should_reload_val_dl:
            self.trainer.reseed("validation loaders")
            super().setup_data()
            combined = self._combined_loader
            if combined is not None:
                key = "validation", self.trainer.seed, self.trainer.global_rank
                self.own = tuple(loader for loader in combined.flattened if not hasattr(loader, "resumes_itself"))
                self.trainer.watch.add("val_dataloader", self.own)
                self.at_fork = None
                combined.flattened = [
                    Reader.of(loader, key).loader if getattr(loader, "num_workers", 0) else loader
                    for loader in combined.flattened
                ]

    def persistent(self) -> list[DataLoader[Any]]:
        loaders = [] if self._combined_loader is None else self._combined_loader.flattened
        return [loader for loader in loaders if isinstance(loader, DataLoader) and loader.persistent_workers]

    def restore(self, at_fork: Snapshot | None) -> list[str]:
        """Make the loaders now, so that their state can be put back, and start the workers that they had."""
        self.trainer.validating = True
        self.setup_data()
        self.trainer.training = True
        if not at_fork:
            return []
        watch, self.at_fork = self.trainer.watch, at_fork
        faults = watch.restore(at_fork, watch.within(self.own)[0])
        for loader in self.persistent():
            loader._iterator = None
            iter(loader)
        return faults

    @override
    def teardown(self) -> None:
        """A traceback would keep the workers alive, and they do not obey the SIGTERM with which Python ends them."""
        in_use = getattr(getattr(self._combined_loader, "_iterator", None), "iterators", ())
        for batches in [*in_use, *(loader._iterator for loader in self.persistent())]:
            if isinstance(batches, _MultiProcessingDataLoaderIter):
                batches._shutdown_workers()
        for loader in self.persistent():
            loader._iterator = None
        super().teardown()

    @override
    def reset(self) -> None:
        if not self.at_fork and self.persistent():
            self.at_fork = self.trainer.watch.snapshot(self.trainer.watch.within(self.own)[0])
        self.trainer.reseed("validation", self.trainer.windows)
        super().reset()

    @override
    def _evaluation_step(self, batch: Any, batch_idx: int, dataloader_idx: int, dataloader_iter: Any) -> None:
        """A loader draws a seed for its workers, unless they are still there from before the run was stopped."""
        self.trainer.reseed("validation", self.trainer.windows, dataloader_idx, batch_idx)
        super()._evaluation_step(batch, batch_idx, dataloader_idx, dataloader_iter)
