"""A published Hugging Face model as an ordinary network: images or tokens in, logits out.

The published weights are fetched once, when a run begins. The architecture is then kept in the run's `DataInfo`, from
which the network is built again for the weights of a checkpoint.
"""

import inspect
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from project.core.batch import DataInfo
from project.core.errors import InputError, suggestion
from project.core.weights import account, head_of, layer_of
from project.hub import PROBE, fetch_config, library, open_tokenizer, start_tokens
from project.image_processor import channels_of, fetch_processor
from project.networks.hugging_face import architecture_of, load_published, source_of, stored_config
from project.networks.published_folder import write_folder

RATE = re.compile("dropout|pdrop")  # in the names that configs give to dropout rates


class Pretrained(nn.Module):
    """The data decides the head: for images, for whole texts, or for the next token.

    Args:
        pretrained: A model's name on the hub, or a folder.
        settings: Changes to the model's config.
        dropout: Takes the place of every dropout rate in that config.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        pretrained: str | None = None,
        settings: dict[str, Any] | None = None,
        dropout: float | None = None,
    ) -> None:
        super().__init__()
        if not pretrained:
            raise InputError("no model was named; add --model.network.pretrained with a name on the hub, or a folder")
        self.name, self.outputs, self.settings = pretrained, outputs, settings or {}
        self.dropout = dropout
        self.notes: list[str] = []

    def adapt(self, info: DataInfo) -> None:
        """The task calls this once, straight after the constructor."""
        suits = "tokenizer" in info.preprocessing if info.tokens else len(info.shape) == 3
        if not suits:
            raise InputError(f"{self.name} needs images, or text that went through its tokenizer; use other data")
        transformers = library()
        self.images, self.causal = not info.tokens, "token_bytes" in info.preprocessing
        self.pad: Any = None if self.causal else info.preprocessing.get("pad")
        if self.images:
            auto = transformers.AutoModelForImageClassification
        elif self.causal:
            auto = transformers.AutoModelForCausalLM
        else:
            auto = transformers.AutoModelForSequenceClassification
        stored = bool(info.architecture)
        if stored:
            self.model = auto.from_config(self.configure(stored_config(info.architecture), info), dtype=torch.float32)
            self.notes = [f"the architecture of {source_of(info.architecture)}, as its run stored it"]
        else:
            self.fetch(auto, info)
        self.architecture = info.architecture
        for name, parameter in self.model.named_parameters():
            if name.endswith("mask_token"):  # serves pretraining alone, and DDP refuses a parameter without a gradient
                parameter.requires_grad_(False)
                self.notes.append(f"frozen, as only pretraining uses it: {name}")
        config, arguments = self.model.config, inspect.signature(self.model.forward).parameters
        self.cache_argument = "cache" if "cache" in arguments else "past_key_values"  # renamed within transformers 5
        if self.causal and self.cache_argument in arguments:
            self.new_cache = partial(transformers.DynamicCache, config=config)
        self.options: dict[str, Any] = {}
        self.channels = channels_of(config)
        if "interpolate_pos_encoding" in arguments:
            size = getattr(config, "vision_config", config).image_size
            self.options["interpolate_pos_encoding"] = info.shape[1:] != np.broadcast_to(size, 2).tolist()
        if self.pad is not None:
            self.token_types = info.preprocessing.get("token_types") if "token_type_ids" in arguments else []
            if not stored:
                self.choose_padding(open_tokenizer(info.preprocessing).encode(PROBE).ids)

    def configure(self, config: Any, info: DataInfo) -> Any:
        if self.dropout is not None:
            rates = [key for key, value in config.to_dict().items() if RATE.search(key) and isinstance(value, float)]
            config.update(dict.fromkeys(rates, float(self.dropout)))
        for key, value in self.settings.items():
            if key != "attn_implementation" and not hasattr(config, key):
                raise InputError(f"{self.name} has no setting {key}{suggestion(key, config.to_dict())}")
            setattr(config, "_attn_implementation" if key == "attn_implementation" else key, value)
        if not self.causal:
            config.num_labels = self.outputs
        if self.pad is not None:
            config.pad_token_id = self.pad
        if info.tokens and info.inputs > getattr(config, "vocab_size", info.inputs):
            raise InputError(
                f"{self.name} has {config.vocab_size:,} tokens, the data {info.inputs:,}; use its tokenizer"
            )
        longest = getattr(config, "max_position_embeddings", -1)
        if info.tokens and longest is not None and 0 < longest < info.shape[0]:
            raise InputError(f"{self.name} takes at most {longest} tokens, not {info.shape[0]}; lower data.seq_len")
        return config

    def fetch(self, auto: Any, info: DataInfo) -> None:
        config = fetch_config(self.name)
        labels = [str(config.id2label[label]).casefold() for label in sorted(config.id2label)]
        self.model, fresh, unused = load_published(auto, self.name, config=self.configure(config, info))
        head = head_of(self.model, self.outputs)
        if not self.causal and labels != [name.casefold() for name in info.classes or []] and fresh.isdisjoint(head):
            self.model.get_submodule(layer_of(head[0])).reset_parameters()  # as many classes, but other ones
            fresh |= set(head)
        for name in fresh.intersection(head):
            self.model.get_parameter(name).data.mul_(0.1)  # a short run would not outgrow the noise of the usual start
        info.architecture = architecture_of(self.model, self.name)
        self.notes = account(self.model, fresh, unused, source_of(info.architecture))
        if self.causal:
            info.architecture["start"] = start_tokens(info.preprocessing)
        if self.images and info.mean:
            self.take_normalisation(info)

    def take_normalisation(self, info: DataInfo) -> None:
        processor = fetch_processor(self.name)
        if not processor:
            self.notes.append("it has no preprocessor_config.json, so images are normalised by their own statistics")
            return
        info.mean, info.std = processor.mean, processor.std  # by which a grey image becomes a colour one
        info.architecture["processor"] = processor.settings
        if processor.order != sorted(processor.order):
            info.architecture["channel_order"] = processor.order

    @torch.no_grad()
    def choose_padding(self, tokens: list[int]) -> None:
        """The side on which padding leaves a text's output as it is. The side that a tokenizer names may not."""
        errors = {}
        self.model.eval()
        for side in ("right", "left"):
            self.architecture["padding"] = side
            alone, padded = (self(torch.tensor([tokens + [self.pad] * count])) for count in (0, 3))
            errors[side] = ((padded - alone).abs().max() / alone.abs().max()).item()
        self.model.train()
        side = self.architecture["padding"] = "left" if errors["right"] > max(1e-3, errors["left"]) else "right"
        if errors[side] > 1e-3:
            self.notes.append("this model sees its padding, so a text's output depends a little on its batch")

    def text_inputs(self, x: Tensor) -> dict[str, Tensor]:
        """`x` is padded on the right."""
        padding, mask = self.architecture.get("padding"), x != self.pad
        if padding:  # the padding's token may also stand within a text, or be its start token
            mask = mask.flip(1).cumsum(1).flip(1) > 0
        if padding == "left":
            places = (torch.arange(x.size(1), device=x.device) + mask.sum(1, keepdim=True)) % x.size(1)
            x, mask = x.gather(1, places), mask.flip(1)
        inputs = {"input_ids": x, "attention_mask": mask.long()}
        if self.token_types:
            inputs["token_type_ids"] = torch.stack([(x == token) * kind for token, kind in self.token_types]).sum(0)
        return inputs

    def forward(self, x: Tensor, cache: Any = None) -> Tensor:
        if self.images:
            grey_as_colour = x.expand(-1, self.channels, -1, -1)
            return self.model(pixel_values=grey_as_colour, **self.options).logits
        if self.causal:
            logits = self.model(input_ids=x, use_cache=cache is not None, **{self.cache_argument: cache}).logits
            return logits[..., : self.outputs]  # many models round their vocabulary up
        return self.model(**self.text_inputs(x)).logits

    def write_published(self, folder: Path, info: DataInfo, forward: Callable[[Tensor], Tensor]) -> None:
        write_folder(self.model, folder, info, forward, resized=self.options.get("interpolate_pos_encoding", False))
