import copy
import math
import shutil
from itertools import islice
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

import project
from project.data import Tape
from project.networks.gpt import GPT
from project.networks.lstm import LSTM
from project.tasks.sampling import sample

from tests.helpers import assert_same_run, checkpoint, interrupted_in, small, wandb_records

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("recipe", ["text", "text_lstm"])
@pytest.mark.parametrize(("batch_size", "accumulation"), [(12, 1), (2, 6)])
def test_it_equals_a_plain_loop_across_the_wrap(recipe, batch_size, accumulation, files):
    overrides = {"model.optimizer": "torch.optim.SGD", "model.optimizer.lr": 0.5, "model.schedule": None}
    overrides |= {"data.batch_size": batch_size, "trainer.accumulate_grad_batches": accumulation, "data.seq_len": 42}
    overrides |= {
        "model.network.dropout": 0,
        "trainer.log_every_n_steps": 1,
        "validate_every": 2,
        "trainer.max_steps": 8,
    }
    trainer, task, data = project.build(recipe, small(recipe, files, run_dir="run") | overrides)
    network = copy.deepcopy(task.network)
    trainer.fit(task, data)

    tape, optimizer, losses = Tape(data.splits["train"], 12, 42), torch.optim.SGD(network.parameters(), 0.5), []
    assert len(tape) < 8 and len(set((tape[-1][1] != -100).sum(1).tolist())) > 1  # rows of unequal token counts
    state = None
    for step in range(8):
        x, y = tape[step]
        if recipe == "text":
            logits = network(x)
        else:
            logits, state = network(x, state if step % len(tape) else network.initial_state(12))
            state = [part.detach() for part in state]
        optimizer.zero_grad()
        (loss := F.cross_entropy(logits.transpose(1, 2), y)).backward()
        optimizer.step()
        losses.append(loss.item())
    assert list(project.Run("run").metrics["train/loss"]) == pytest.approx(losses, rel=1e-5)
    torch.testing.assert_close(task.network.state_dict(), network.state_dict())


class LayersFirst(torch.nn.Module):
    """States in torch's own shape, as many layers as a micro-batch has rows, and a counter without rows."""

    def __init__(self, inputs: int, outputs: int):
        super().__init__()
        self.embedding, self.head = torch.nn.Embedding(inputs, 4), torch.nn.Linear(4, outputs)
        self.lstm, self.gru = (kind(4, 4, num_layers=2, batch_first=True) for kind in (torch.nn.LSTM, torch.nn.GRU))

    def initial_state(self, rows):
        zeros = self.head.bias.new_zeros
        return {"lstm": (zeros(2, rows, 4), zeros(2, rows, 4)), "gru": zeros(2, rows, 4), "windows": zeros(())}

    def forward(self, tokens, state):
        x, lstm = self.lstm(self.embedding(tokens), state["lstm"])
        x, gru = self.gru(x + state["windows"], state["gru"])
        return self.head(x), {"windows": state["windows"] + 1, "gru": gru, "lstm": lstm}


def test_a_state_with_its_layers_first_resumes_with_any_split_of_the_batch(files):
    settings = {key: value for key, value in small("text_lstm", files).items() if "network" not in key}
    settings |= {"model.network": f"{__name__}.LayersFirst", "data.batch_size": 2, "trainer.accumulate_grad_batches": 3}
    whole = project.fit("text_lstm", settings)
    with interrupted_in(3):
        project.fit("text_lstm", settings | {"run_dir": "run"})
    shutil.copytree("run", "split")
    assert_same_run(whole, project.resume("run"))
    split = project.resume("split", {"data.batch_size": 3, "trainer.accumulate_grad_batches": 2})
    torch.testing.assert_close(checkpoint(split)["state_dict"], checkpoint(whole)["state_dict"], atol=1e-4, rtol=0)


def test_evaluating_in_windows_equals_one_long_sequence(files):
    overrides = small("text_lstm", files, run_dir="run") | {"data.eval_batch_size": 1, "model.average.decay": 0.9}
    trainer, task, data = project.build("text_lstm", overrides)
    trainer.fit(task, data)
    run, tokens = project.Run("run"), torch.tensor(data.splits["val"].tolist())
    for name in ("", "raw_"):
        loss = F.cross_entropy(run.load("last", raw=bool(name))(tokens[None, :-1])[0], tokens[1:]).item()
        assert run.summary["final"][f"val/{name}loss"] == pytest.approx(loss, rel=1e-6)
        assert run.summary["final"][f"val/{name}bpb"] == pytest.approx(loss / math.log(2), rel=1e-6)
        assert run.summary["final"][f"val/{name}perplexity"] == pytest.approx(math.exp(loss), rel=1e-5)


def test_a_stride_of_one_scores_each_token_after_a_whole_window(files, cli):
    Path("short.txt").write_bytes((files / "corpus.txt").read_bytes()[:600])
    overrides = small("text", files) | {"data.path": "short.txt", "data.eval_batch_size": 1, "data.eval_stride": 1}
    run = project.fit("text", overrides)
    model, tokens = run.load("last"), torch.tensor(project.build("text", overrides)[2].splits["val"].tolist())
    logits = torch.cat([model(tokens[None, max(end - 8, 0) : end])[:, -1] for end in range(1, len(tokens))])
    assert run.summary["final"]["val/loss"] == pytest.approx(F.cross_entropy(logits, tokens[1:]).item(), rel=1e-6)
    assert cli("test", run.path, "--data.eval_stride", 4) != cli("test", run.path)


def test_a_stride_is_refused_with_carried_state_or_beyond_a_window(files, refused):
    run = project.fit("text_lstm", small("text_lstm", files))
    assert "carries its state" in refused("test", run.path, "--data.eval_stride", 2)
    corpus = "--data.path", files / "corpus.txt"
    assert "carries its state" in refused("fit", "--config", "text_lstm", *corpus, "--data.eval_stride", 2)
    assert "eval_stride" in refused("fit", "--config", "text", *corpus, "--data.eval_stride", 999)


def test_random_windows_resume_but_are_refused_with_carried_state(files, refused):
    overrides = small("text", files) | {"data.random_windows": True}
    with interrupted_in(3):
        project.fit("text", overrides | {"run_dir": "run"})
    assert_same_run(project.fit("text", overrides), project.resume("run"))
    message = refused(
        "fit", "--config", "text_lstm", "--data.path", files / "corpus.txt", "--data.random_windows", "true"
    )
    assert "carries its state" in message


@pytest.mark.parametrize("kind", [GPT, LSTM])
def test_greedy_sampling_equals_running_the_whole_text_again(kind):
    torch.manual_seed(0)
    network, tokens = kind(20, 20, width=16).eval(), [1, 2, 3]
    drawn = list(islice(sample(network, tokens, 16, 0, None, torch.Generator()), 50))
    for _ in range(14 if kind is GPT else 50):  # the GPT's window is 16
        x = torch.tensor([tokens])
        tokens.append(int((network(x) if kind is GPT else network(x, network.initial_state(1))[0])[0, -1].argmax()))
    assert len(drawn) == 50 and drawn[: len(tokens) - 3] == tokens[3:]


def test_sampling_follows_the_tempered_top_k_distribution():
    network = torch.nn.Embedding.from_pretrained(torch.tensor([[1.0, 3.0, 2.0, 9.0]] * 4).log())
    drawn = torch.tensor(list(islice(sample(network, [0], 4, 2.0, 2, torch.Generator().manual_seed(0)), 3000)))
    assert (drawn.bincount() / 3000).tolist() == pytest.approx(
        [0, 3**0.5 / (3**0.5 + 3), 0, 3 / (3**0.5 + 3)], abs=0.03
    )


def test_generate_needs_only_the_run_and_samples_reach_wandb(files, cli, refused, tmp_path):
    (copied := tmp_path / "mine.txt").write_bytes((files / "corpus.txt").read_bytes())
    run = project.fit("text", small("text", files, run_dir="run") | {"data.path": copied, "wandb.mode": "offline"})
    assert "val/sample" in str(wandb_records(run))
    copied.unlink()
    words = ["generate", "run", "--prompt", "café", "--length", 40, "--top_k", 5, "--seed"]
    assert cli(*words, 1) == cli(*words, 1) != cli(*words, 2)
    assert cli(*words, 1).startswith("café") and len(cli(*words, 1)) > 30
    assert "'ü'" in refused("generate", "run", "--prompt", "ü")
    assert "temperature" in refused("generate", "run", "--temperature", "-1")
