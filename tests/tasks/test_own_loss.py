import copy
import sys
from types import SimpleNamespace

import pytest
import torch
from torch import nn

import project

from tests.helpers import small


class Nested(nn.Linear):
    def forward(self, features, labels):
        logits = super().forward(features["a"] + features["more"][0])
        return SimpleNamespace(logits=logits, loss=nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten()))


def test_nested_batches_with_unequal_label_counts_equal_a_plain_loop():
    torch.manual_seed(0)
    a, labels = torch.randn(8, 5, 3), torch.randint(2, (8, 5))
    labels[torch.arange(5) > torch.arange(8)[:, None]] = -100
    dataset = [{"features": {"a": x, "more": [x]}, "labels": y} for x, y in zip(a, labels, strict=True)]
    reference = copy.deepcopy(network := Nested(3, 2))
    overrides = {"model.optimizer": "torch.optim.SGD", "model.optimizer.lr": 0.5, "trainer.max_epochs": 3}
    overrides |= {"data.batch_size": 2, "trainer.accumulate_grad_batches": 4, "trainer.precision": "32-true"}
    project.fit("bert_throughput", overrides, network=network, dataset=dataset)
    optimizer = torch.optim.SGD(reference.parameters(), 0.5)
    for _ in range(3):
        optimizer.zero_grad()
        reference({"a": a, "more": [a]}, labels).loss.backward()
        optimizer.step()
    torch.testing.assert_close(network.state_dict(), reference.state_dict())


def test_without_transformers_the_error_gives_the_install_command(refused, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    assert 'pip install -e ".[hf]"' in refused("fit", "--config", "bert_throughput")


@pytest.mark.exhaustive
def test_a_pretrained_model_starts_from_its_published_weights(files):
    from huggingface_hub import hf_hub_download
    from safetensors import safe_open

    name = "distilbert/distilbert-base-uncased"
    try:
        published = hf_hub_download(name, "model.safetensors")
    except Exception as error:
        pytest.skip(f"needs {name} from the hub: {type(error).__name__}")
    overrides = {key: value for key, value in small("bert_throughput", files).items() if "settings" not in key}
    trainer, task, data = project.build(
        "bert_throughput", overrides | {"model.network.pretrained": name, "trainer.max_steps": 1}
    )
    with safe_open(published, "pt") as file:
        weights = file.get_tensor("distilbert.transformer.layer.0.ffn.lin1.weight")
    layer = task.network.model.distilbert.transformer.layer[0].ffn.lin1
    assert torch.equal(layer.weight, weights)
    trainer.fit(task, data)
    assert 0 < (layer.weight - weights).abs().max() < 2e-3  # one step of AdamW at 1e-3
