"""A published Hugging Face model as an ordinary network: images or tokens in, logits out.

The published weights are fetched once, when a run begins. The architecture is then kept in the run's `DataInfo`, from
which the network is built again for the weights of a checkpoint.
"""

import inspect
import json
import re
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from project.core.batch import DataInfo
from project.core.errors import InputError, suggestion
from project.core.weights import account, head_of, layer_of
from project.hub import fetching, image_inputs, library
from project.networks.hugging_face import load_published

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
        if info.architecture:
            config = self.configure(transformers.AutoConfig.for_model(**info.architecture["config"]), info)
            self.model = auto.from_config(config, dtype=torch.float32)
            self.notes = [f"the architecture of {info.architecture['name']}, as its run stored it"]
        else:
            self.fetch(auto, info)
            info.architecture = {"name": self.name, "config": json.loads(self.model.config.to_json_string(False))}
        for name, parameter in self.model.named_parameters():
            if name.endswith("mask_token"):  # serves pretraining alone, and DDP refuses a parameter without a gradient
                parameter.requires_grad_(False)
                self.notes.append(f"frozen, as only pretraining uses it: {name}")
        config, arguments = self.model.config, inspect.signature(self.model.forward).parameters
        self.cache_argument = "cache" if "cache" in arguments else "past_key_values"  # renamed within transformers 5
        if self.causal and self.cache_argument in arguments:
            self.new_cache = partial(transformers.DynamicCache, config=config)
        self.options: dict[str, Any] = {}
        if "interpolate_pos_encoding" in arguments:
            self.options["interpolate_pos_encoding"] = info.shape[1:] != [config.image_size] * 2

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
        longest = getattr(config, "max_position_embeddings", None)
        if info.tokens and longest is not None and info.shape[0] > longest:
            raise InputError(f"{self.name} takes at most {longest} tokens, not {info.shape[0]}; lower data.seq_len")
        return config

    def fetch(self, auto: Any, info: DataInfo) -> None:
        with fetching(self.name, "the config") as source:
            config = library().AutoConfig.from_pretrained(source)
        labels = [str(config.id2label[label]).casefold() for label in sorted(config.id2label)]
        self.model, fresh, unused = load_published(auto, self.name, config=self.configure(config, info))
        head = head_of(self.model, self.outputs)
        if not self.causal and labels != [name.casefold() for name in info.classes or []] and fresh.isdisjoint(head):
            self.model.get_submodule(layer_of(head[0])).reset_parameters()  # as many classes, but other ones
            fresh |= set(head)
        for name in fresh.intersection(head):
            self.model.get_parameter(name).data.mul_(0.1)  # a short run would not outgrow the noise of the usual start
        self.notes = account(self.model, fresh, unused, self.name)
        if self.images and info.mean:
            published = image_inputs(self.name)
            if "mean" in published:
                info.mean, info.std = (per_channel(published[key], info.inputs) for key in ("mean", "std"))
            else:
                self.notes.append(
                    "it has no preprocessor_config.json, so images are normalised by their own statistics"
                )

    def forward(self, x: Tensor, cache: Any = None) -> Tensor:
        if self.images:
            grey_as_colour = x.expand(-1, getattr(self.model.config, "num_channels", 3), -1, -1)
            return self.model(pixel_values=grey_as_colour, **self.options).logits
        if self.causal:
            logits = self.model(input_ids=x, use_cache=cache is not None, **{self.cache_argument: cache}).logits
            return logits[..., : self.outputs]  # many models round their vocabulary up
        return self.model(input_ids=x, attention_mask=(x != self.pad).long()).logits


def per_channel(values: Any, channels: int) -> list[float]:
    return list(values) if np.size(values) == channels > 1 else [float(np.mean(values))] * channels
