"""What a resume will do: whether anything is left to train, which settings change, and whether they may."""

from dataclasses import dataclass
from fnmatch import fnmatch

from ...errors import InputError
from ...protocols import Adjustable, described
from ...runs.folder import RunFolder
from ...runs.hardware import fastest_precision
from ...runs.provenance import commit
from ...runs.terminal import notice
from ...settings.compose import Settings, differences, flatten
from ...settings.config import Config, resolve
from ..callbacks.record import Record
from ..made_of import say_changed_code
from ..training import Training
from .new_length import epoch_length

LIMITS = {"trainer.max_steps", "trainer.max_epochs", "trainer.max_time", "patience"}
LOST = "the run's position in its data would be lost"
# The first pattern that matches a changed key gives the reason to refuse it. A key that matches none may change.
FIXED: dict[str, str | None] = {
    "seed_everything": "it fixed the weights and the order of the data",
    "model": "the stored state belongs to the task as it was",
    "data": LOST,
    "optimizer*": "the stored state has the optimizer's settings",
    "lr_scheduler*": "the stored state has the scheduler's settings",
    "init_from": "the run has started from other weights",
    "ckpt_path": "a run goes on from its own last checkpoint",
    "trainer.limit_train_batches": LOST,
    "trainer.overfit_batches": LOST,
    "trainer.reload_dataloaders_every_n_epochs": LOST,
    "wandb.project": "the run goes on in the same W&B run",
    "wandb.entity": "the run goes on in the same W&B run",
    "run_dir": "a run goes on in its own folder; move the folder first",
}
# The same for the arguments of a model and of data that are not `Adjustable`, and so do not say it themselves.
FIXED_IN_PLAIN_CODE: dict[str, str | None] = {
    **dict.fromkeys(["*.num_workers", "*.pin_memory", "*.persistent_workers", "*.prefetch_factor"]),
    **dict.fromkeys(["*.data_dir", "*.root", "*.path"]),
    "model.*": "the stored weights and optimizer belong to the model as it was",
    "data.*": LOST,
    "trainer.accumulate_grad_batches": LOST,
    "trainer.use_distributed_sampler": LOST,
}


def first_match(key: str, table: dict[str, str | None]) -> str | None:
    return next((reason for pattern, reason in table.items() if fnmatch(key, pattern)), None)


@dataclass(frozen=True)
class Plan:
    run: RunFolder
    stored: Config  # as the run last started
    config: Config  # as it is to go on
    changed: Settings
    finished: bool

    @property
    def done(self) -> bool:
        """Whether there is nothing left to train. `resume`, `sweep` and `submit` all go by this."""
        return self.finished and not self.changed.keys() & LIMITS

    @property
    def stays_stopped(self) -> bool:
        """Whether an early stop still holds, as nothing that could have caused it has changed."""
        return not self.changed.keys() & {*LIMITS, "trainer.callbacks"}

    @property
    def new_length(self) -> bool:
        return bool(self.changed.keys() & {"trainer.max_steps", "trainer.max_epochs"})

    def refuse(self, key: str, reason: str | None) -> None:
        if reason:
            raise InputError(
                f"{key} cannot change from {self.stored.get(key)} to {self.changed[key]} on resume: {reason}\n"
                "for that, start a new `fit`"
            )

    def check_parts(self, training: Training) -> None:
        """Now that they are made, the model and the data have their say on the changes."""
        for key in self.changed:
            section = key.partition(".")[0]
            part = {"model": training.model, "data": training.data}.get(section)
            if isinstance(part, Adjustable):
                self.refuse(key, part.why_fixed(key))
            elif section != "trainer" or not described(training.data):  # such data cuts its batches in any way
                self.refuse(key, first_match(key, FIXED_IN_PLAIN_CODE))

    def check_progress(self, training: Training) -> None:
        """That the steps so far still count: the same global batch, the same data, and a limit that lies ahead."""
        data = described(training.data)
        before, now = self.run.metadata["global_batch_size"], training.global_batch_size
        if data and before and now and before != now:
            size, rest = divmod(before, now // data.batch_size)
            fix = "use devices and accumulation that divide it" if rest else f"add --data.batch_size {size}"
            raise InputError(
                f"the global batch (batch_size x accumulation x devices) must stay {before}, but would be {now}; {fix}"
            )
        training.trainer.find(Record).made_of.check(training.data)
        self.check_limits(training)

    def check_limits(self, training: Training) -> None:
        """A new limit must lie ahead, and must not be hidden behind the other one."""
        trainer, changed = training.trainer, self.changed
        checkpoint = training.start.checkpoint.content if training.start.checkpoint else {}
        step = checkpoint.get("global_step", 0)
        per_epoch = epoch_length(checkpoint, training.model)
        ends = {"trainer.max_steps": trainer.max_steps, "trainer.max_epochs": (trainer.max_epochs or -1) * per_epoch}
        ends = {key: end for key, end in ends.items() if end > 0}
        for key in ends.keys() & changed.keys():
            first = min(ends, key=ends.__getitem__)
            if ends[key] < step:
                raise InputError(
                    f"{key} {changed[key]} would end the run at step {ends[key]}, but it is at step {step} already"
                )
            if ends[first] < ends[key] and first not in changed:
                raise InputError(
                    f"{key} would be ignored, as {first} ends the run at step {ends[first]}; add --{first} -1"
                )
        if self.finished and step in ends.values():
            raise InputError(f"the run has finished at step {step}, and the new limit is no further; raise it")

    def say_what_changed(self, training: Training) -> None:
        trainer, metadata = training.trainer, self.run.metadata
        parts = trainer.find(Record).made_of.parts(trainer, training.model)
        say_changed_code(self.run, parts)
        before, now = [metadata, *metadata["resumes"]][-1]["git"]["commit"], commit(parts)["commit"]
        if before and now and before != now:
            notice(f"the run last started at commit {before[:7]}, and this is {now[:7]}")
        device = trainer.strategy.root_device.type
        if trainer.precision == "bf16-mixed" != fastest_precision(device):
            other = f"--trainer.precision {fastest_precision(device)}"
            notice(f"the run goes on in bf16, at which this {device} is slow; to change that, add {other}")


def plan_resume(run: RunFolder, settings: Settings, objects: Settings | None = None) -> Plan:
    """Set whole `settings` against those that `run` stored. Nothing is built, and no checkpoint is read."""
    stored = flatten(run.config) | {"mirror": settings.get("mirror")}  # which may change at any time
    # What the first start settled stays, where the settings leave it open.
    settled = ["data.path", "trainer.precision"] if settings.get("trainer.precision") == "auto" else ["data.path"]
    settled += run.metadata.get("old_defaults", [])
    kept = {key: stored[key] for key in settled if key in stored and settings.get(key) in (None, "auto")}
    config = resolve(settings | kept, objects)
    # Where the two differ, the stored settings may only lack an argument that their classes have gained since.
    before = resolve(stored) if differences(stored, config.settings) else config
    summary = run.summary
    plan = Plan(run, before, config, differences(before.settings, config.settings), summary["status"] == "finished")
    for key in plan.changed:
        plan.refuse(key, first_match(key, FIXED))
        if key in ("monitor", "monitor_mode") and summary["best_step"] and not plan.done:
            plan.refuse(key, "best.ckpt has been picked by the old one")
    return plan
