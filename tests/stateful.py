"""Modules and data that keep state where no `state_dict` has it, as real code does."""

import random
from collections import deque, namedtuple

import lightning as L
import numpy as np
import torch
from torch.utils.data import DataLoader, IterableDataset, Sampler, get_worker_info

from tests.plain import Data, Points, Simple

Transition = namedtuple("Transition", "x y reward done")


class Memory:
    def __init__(self, capacity):
        self.items, self.rng = deque(maxlen=capacity), np.random.default_rng(0)

    def sample(self, count):
        drawn = [self.items[index] for index in self.rng.integers(len(self.items), size=count)]
        return torch.tensor(np.stack([each.x for each in drawn])), torch.tensor([each.y for each in drawn])


class Replaying(Simple):
    """Trains on a replay buffer, which `on_train_start` fills."""

    def __init__(self, capacity: int = 40):
        super().__init__()
        self.memory = Memory(capacity)

    def remember(self, xs, ys):
        self.memory.items.extend(Transition(x, int(y), random.random(), False) for x, y in zip(xs, ys, strict=True))

    def on_train_start(self):
        count = self.memory.items.maxlen - 10
        self.remember(np.random.rand(count, 6).astype("float32"), np.random.randint(3, size=count))

    def loss(self, batch):
        self.remember(batch[0].numpy(), batch[1])
        return super().loss(self.memory.sample(6))


class Annealer:
    __slots__ = ("steps", "history")

    def __init__(self):
        self.steps, self.history = 0, {}


class Annealing(L.Callback):
    """Without a `state_dict`."""

    def __init__(self):
        self.parts = [{"annealer": Annealer()}]

    def on_train_batch_start(self, trainer, module, batch, batch_idx):
        annealer = self.parts[0]["annealer"]
        annealer.steps += 1
        annealer.history[trainer.current_epoch, batch_idx] = {annealer.steps}
        batch[0].mul_(1 + len(annealer.history) / (3 + annealer.steps))


class Hesitant(torch.optim.Optimizer):
    """Its counter and its inner optimizer are in no `state_dict`."""

    def __init__(self, parameters):
        super().__init__(parameters, {"lr": 0.05})
        self.inner, self.calls = torch.optim.Adam(self.param_groups), 0

    def step(self, closure):
        self.calls += 1
        loss = closure()
        if self.calls % 3:
            self.inner.step()
        return loss


class Wrapping(Simple):
    def configure_optimizers(self):
        return Hesitant(self.parameters())


class Jittered(Points):
    """With a generator of its own."""

    def __init__(self):
        super().__init__()
        self.rng = np.random.default_rng(0)

    def __getitem__(self, index):
        x, y = super().__getitem__(index)
        return x + self.rng.random(), y


class Counting(Points):
    def __init__(self):
        super().__init__()
        self.served = 0

    def __getitem__(self, index):
        self.served += 1
        x, y = super().__getitem__(index)
        return x + self.served / 50, y


class Curriculum(Sampler):
    def __init__(self):
        self.plan = {"passes": 0, "rng": random.Random(0)}

    def __len__(self):
        return 20

    def __iter__(self):
        self.plan["passes"] += 1
        return (self.plan["rng"].randrange(min(22, 8 * self.plan["passes"])) for _ in range(20))


class Buffered(IterableDataset):
    """Shuffles through a buffer that its `state_dict` leaves out, with another order in each pass."""

    def __init__(self):
        self.points, self.passes, self.at, self.start = Points(noisy=True), 0, 0, 0

    def __iter__(self):
        self.passes += 1
        worker, rng, buffer = get_worker_info(), random.Random(self.passes), []
        for at in range(self.start, 22):
            self.at = at
            if not worker or self.at % worker.num_workers == worker.id:
                buffer.append(self.points[self.at])
            if len(buffer) > 4:
                yield buffer.pop(rng.randrange(5))
        yield from buffer

    def state_dict(self):
        return {"at": self.at}

    def load_state_dict(self, state):
        self.start = state["at"]


class StatefulData(Data):
    def setup(self, stage):
        kinds = {"jittered": Jittered, "counting": Counting, "buffered": Buffered}
        self.source = kinds.get(self.kind, lambda: Points(noisy=True))()

    def train_dataloader(self):
        if self.kind.startswith("torchdata"):
            from torchdata.stateful_dataloader import StatefulDataLoader

            source = Buffered() if self.kind == "torchdata_stream" else self.source
            return StatefulDataLoader(source, 6, shuffle=source is self.source, **self.workers)
        if self.kind == "curriculum":
            return self.loader(self.source, sampler=Curriculum())
        return self.loader(self.source, shuffle=self.kind != "buffered")

    def val_dataloader(self):
        return DataLoader(self.source if self.kind == "scaled" else Points(8), 6, **self.workers)


class Scaling(Simple):
    """Its hooks change the data set, of which persistent workers keep their first copy."""

    def on_train_epoch_start(self):
        self.trainer.datamodule.source.scale += 0.5

    def on_validation_end(self):
        self.trainer.datamodule.source.scale *= 1.1
