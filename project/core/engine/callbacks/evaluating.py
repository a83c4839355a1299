"""Shows the progress of an evaluation, once it has turned out to be long."""

import math
from typing import Any

from lightning import LightningModule, Trainer
from tqdm import tqdm

from ...callback import CoreCallback
from ...runs.terminal import progress


class Evaluating(CoreCallback):
    bar: "tqdm[Any] | None" = None

    def on_validation_start(self, trainer: Trainer, module: LightningModule) -> None:
        batches = trainer.num_test_batches if trainer.testing else trainer.num_val_batches
        total = sum(batches) if isinstance(batches, list) else batches
        if trainer.is_global_zero and not trainer.progress_bar_callback:
            title = "testing" if trainer.testing else "validating"
            self.bar = progress(title, None if total == math.inf else int(total), "batches", quiet=True)

    def on_validation_batch_end(self, *args: Any, **kwargs: Any) -> None:
        if self.bar is not None:
            self.bar.update()

    def on_validation_end(self, *args: Any) -> None:
        if self.bar is not None:
            self.bar.close()
            self.bar = None

    on_test_start: Any = on_validation_start
    on_test_batch_end = on_validation_batch_end
    on_test_end: Any = on_validation_end
    on_exception: Any = on_validation_end
