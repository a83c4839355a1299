"""The next token, at every position."""

import math
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from lightning import Trainer
from torch import Tensor, nn
from torchmetrics import Metric

from project.core.batch import IGNORE, Batch, DataInfo
from project.core.callback import CoreCallback
from project.core.errors import InputError, at_least
from project.tasks.base import Task
from project.tasks.causality import check_causal
from project.tasks.detokenizer import BytesPerToken, Detokenizer
from project.tasks.recurrent import Carry, Carrying, Recurrent
from project.tasks.sampling import sample


class LanguageModel(Task):
    """Cross-entropy over tokens. `sample_length` bytes are drawn at each validation, and logged as text."""

    unit = "tokens"
    not_state = ("carry", "_eval_carries", "detokenizer")  # `Carrying` saves the first, for any number of devices
    compiles_loss = True
    causal = True  # a fit tests that no output depends on a later token

    def __init__(self, info: DataInfo, sample_length: int = 200, **kwargs: Any) -> None:
        if not info.tokens:
            raise InputError("a language model needs data that is made of tokens, such as a text")
        at_least(0, sample_length=sample_length)
        super().__init__(info, **kwargs)
        self.sample_length = sample_length
        self.detokenizer = Detokenizer(info)
        self.start: list[int] = info.architecture.get("start", [])  # what a published model has before every text
        self.carries_state = isinstance(self.network, Recurrent)
        self.carry = Carry()
        self._eval_carries: dict[nn.Module, Carry] = defaultdict(Carry)
        if isinstance(self.network, Recurrent):
            self.compiles_loss = False  # `run` reads the carried state
            self.own_callbacks.append(Carrying(self.carry))
        self.own_callbacks.append(Sampling())

    def run(self, network: Any, batch: Batch) -> Tensor:
        if self.carries_state:
            return (self.carry if self.training else self._eval_carries[network]).run(network, batch)
        if not self.start:
            return network(batch.x)
        # In the place of the first token, so that the window is what the tokenizer would make of the targets.
        start = [torch.full_like(batch.x[:, :1], token) for token in self.start]
        return network(torch.cat([*start, batch.x[:, 1:]], dim=1))[:, len(start) - 1 :]

    def logits_of(self, network: Any, tokens: Tensor) -> Tensor:
        return network(tokens, network.initial_state(tokens.size(0)))[0] if self.carries_state else network(tokens)

    def forward(self, tokens: Tensor) -> Tensor:
        """Tokens (rows, positions) to logits (rows, positions, vocabulary), with no state carried in."""
        return self.logits_of(self.active, tokens)

    def loss(self, output: Tensor, y: Tensor) -> Tensor:
        total = F.cross_entropy(output.flatten(0, 1), y.flatten(), ignore_index=IGNORE, reduction="sum")
        return total / (y != IGNORE).sum().clamp(min=1)  # a micro-batch may be padding alone

    def count(self, batch: Batch) -> Tensor:
        return (batch.y != IGNORE).sum()

    def metrics(self) -> dict[str, Metric]:
        subwords = self.detokenizer.bytes and not self.info.byte_level
        return {"bytes_per_token": BytesPerToken(self.detokenizer.bytes)} if subwords else {}

    def results(self, values: dict[str, Tensor]) -> dict[str, Any]:
        results: dict[str, Any] = values | {"perplexity": values["loss"].exp()}
        if self.info.byte_level:
            results["bpb"] = values["loss"] / math.log(2)
        elif "bytes_per_token" in values:
            nats_per_byte = values["loss"] / results.pop("bytes_per_token")
            results |= {"bpb": nats_per_byte / math.log(2), "normalised_perplexity": nats_per_byte.exp()}
        return results

    def prediction(self, output: Tensor) -> Tensor:
        return output.argmax(dim=-1)

    def check_data(self, data: object) -> None:
        if self.carries_state and getattr(data, "random_windows", False):
            raise InputError(
                "data.random_windows breaks the tapes along which this network carries its state; set it to false"
            )
        if self.causal:
            logits_of = partial(self.logits_of, self.network)
            check_causal(self.network, logits_of, self.info.inputs, self.info.shape[0], data)

    def generate(
        self,
        prompt: str = "",
        length: int = 500,
        temperature: float = 0.8,
        top_k: int | None = None,
        seed: int | None = None,
    ) -> Iterator[str]:
        """Continue `prompt` by `length` bytes, in whole characters. Without a prompt, start a new text or line."""
        at_least(0, length=length, temperature=temperature, seed=seed)
        at_least(1, top_k=top_k)
        if not self.detokenizer.bytes:
            raise InputError("this run cannot generate text: its data does not say which bytes its tokens stand for")
        generator = torch.Generator()
        generator.manual_seed(generator.seed() if seed is None else seed % 2**64)
        tokens = self.detokenizer.tokens(prompt) if prompt or not self.start else []
        drawn = sample(self.evaluated, tokens, self.info.shape[0], temperature, top_k, generator, self.start)
        return self.detokenizer.text(drawn, length)


class Sampling(CoreCallback):
    def on_validation_epoch_end(self, trainer: Trainer, task: LanguageModel) -> None:  # type: ignore[override]
        sound = trainer.callback_metrics.get("val/loss", torch.zeros(())).isfinite()
        if task.detokenizer.bytes and task.sample_length and sound and trainer.is_global_zero:
            task.tables["val/sample"] = [["text"], ["".join(task.generate(length=task.sample_length, seed=0))]]
