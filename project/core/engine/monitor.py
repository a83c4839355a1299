"""Which metric picks the best checkpoint, in which direction, and how long to wait for a better one."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from ..errors import InputError, OfEveryTrial, suggestion
from ..protocols import Traits

USUAL = ("val/loss", "val_loss", "val/loss/dataloader_idx_0", "val_loss/dataloader_idx_0")
LOWER = {"loss", "error", "err", "mse", "rmse", "mae", "nll", "perplexity", "ppl", "bpb", "wer", "cer", "fid"}
HIGHER = {"accuracy", "acc", "f1", "auroc", "auc", "r2", "precision", "recall", "iou", "miou", "dice", "psnr", "reward"}


@dataclass
class Monitor:
    name: str | None
    mode: str | None
    patience: int | None
    asked_for: bool = True

    def complete(self, traits: Traits) -> None:
        """Fill in what the config leaves open."""
        if not self.name:
            self.name, self.asked_for = traits.main_metric, False
        if self.mode or not self.name:
            return
        words = set(re.split(r"[^a-z0-9]+", self.name.lower()))
        if self.name == traits.main_metric:
            self.mode = "max" if traits.higher_is_better else "min"
        elif words & (LOWER | HIGHER):
            self.mode = "min" if words & LOWER else "max"
        else:
            raise InputError(f"is a higher {self.name} better, or a lower? Set monitor_mode to max or min")

    def choose(self, logged: Collection[str]) -> str | None:
        """The metric, now that it is known what the module logs. None if the best is to be the last."""
        if not self.asked_for and self.name not in logged:
            usual = next((name for name in USUAL if name in logged), None)
            self.name, self.mode = usual, "min"
        names = ", ".join(sorted(name for name in logged if not name.startswith("speed/")))
        if self.name and self.name not in logged:
            raise OfEveryTrial(
                f"monitor {self.name} is not logged{suggestion(self.name, logged)}\nthere are: {names}\n"
                "`resume` the run with --monitor and one of them"
            )
        if not self.name and self.patience:
            raise OfEveryTrial(f"patience needs a metric; `resume` the run with --monitor and one of: {names}")
        return self.name

    def improves(self, score: float, best: float | None) -> bool:
        return best is None or (score > best if self.mode == "max" else score < best)
