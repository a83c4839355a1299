import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch

import project
from project.core.errors import InputError
from project.core.settings.compose import ROOT
from project.data import labelled_text
from project.data.labelled_text import LabelledText

from tests.helpers import flags, small
from tests.made_up import reviews
from tests.tiny_models import tiny

ROWS = pd.DataFrame(reviews(), columns=["key", "review", "verdict", "stars"])
LEARN = {"trainer.max_steps": 80, "model.optimizer.lr": 0.01, "validate_every": 80, "data.batch_size": 8}


@pytest.fixture
def opened(files):
    def open_data(path=files / "reviews.csv", **settings):
        settings = {"text": "review", "target": "verdict", "tokenizer": str(tiny("bert", files))} | settings
        data = LabelledText(path=str(path), **settings)
        assert data.info
        return data

    return open_data


def write_folder(root):
    for key, text, verdict, _ in reviews():
        (root / verdict).mkdir(parents=True, exist_ok=True)
        (root / verdict / f"{key}.txt").write_text(text + "\n", encoding="utf-8")
    return root


def test_tokens_are_those_of_the_models_tokenizer_and_cut_texts_are_counted(opened, files):
    from transformers import AutoTokenizer

    data = opened(seq_len=8, val_fraction=0, test_fraction=0)
    tokenizer = AutoTokenizer.from_pretrained(tiny("bert", files))
    x, y = data.splits["train"].gather(torch.arange(60))
    assert x.tolist() == tokenizer(list(ROWS.review), truncation=True, max_length=8, padding=True).input_ids
    assert [data.info.classes[label] for label in y] == list(ROWS.verdict)
    long = sum(len(text.split()) > 6 for text in ROWS.review)
    assert f"{long} of 60 texts are cut to 8 tokens" in data.notes[-1]
    assert opened().info.shape == [32]  # all that the model takes


def test_the_tokenizer_runs_once(opened):
    first = opened()
    with mock.patch.object(labelled_text, "encode", side_effect=AssertionError):
        assert opened().info == first.info


@pytest.mark.parametrize("drop_last", [False, True])
def test_an_epoch_has_each_text_once_in_batches_of_similar_length(opened, drop_last):
    data = opened(batch_size=7, drop_last=drop_last, val_fraction=0, test_fraction=0)
    source, texts = data.source("train", 7, torch.device("cpu")), data.splits["train"]
    orders = [source._order(epoch) for epoch in range(2)]
    assert all(sorted(order) == list(range(60)) for order in orders) and list(orders[0]) != list(orders[1])
    batches = [batch.x for batch in data.train_dataloader()]
    assert sum(map(len, batches)) == (56 if drop_last else 60)
    assert sum(x.numel() for x in batches) < 1.2 * texts.spans[:, 1].sum()  # 1.5 times in a random order
    widths = [x.shape[1] for x in batches[:8]]
    assert widths != sorted(widths)


def test_a_file_as_a_spreadsheet_saves_it_is_the_same_data(opened):
    untidy = ROWS.rename(columns=str.upper).assign(OTHER="1,234")
    untidy.loc[60] = ["y", "the cat", "", 1, ""]
    untidy.to_csv("saved.csv", sep=";", decimal=",", encoding="utf-8-sig", lineterminator="\r\n", index=False)
    data = opened("saved.csv")
    assert data.info.fingerprint == opened().info.fingerprint
    assert "rows without a target in saved.csv, left out: 1" in data.notes


def test_splits_come_from_files_or_folders_of_their_own(opened):
    ROWS[:10].assign(review=ROWS.review + " a").to_csv("dev.tsv", sep="\t", index=False)
    assert opened(val_path="dev.tsv").info.sizes == {"train": 54, "val": 10, "test": 6}
    shutil.copytree(write_folder(Path("texts/train")), "texts/test")
    for file in Path("texts/test").rglob("*.txt"):
        file.write_text("on " * 12 + file.read_text())
    data = opened("texts", text="text", target=None)
    assert data.info.sizes == {"train": 54, "val": 6, "test": 60}
    assert data.sample_ids("test")["file"][0] == "test/bad/000.txt"
    ROWS[:10].replace("good", "god").to_csv("dev.tsv", sep="\t", index=False)
    with pytest.raises(InputError, match="row 3 of .*dev.tsv has 'god' in column verdict.*did you mean good"):
        opened(val_path="dev.tsv")


def test_folds_hold_out_each_text_once(opened):
    folds = [opened(folds=3, fold=fold, test_fraction=0, id="key").sample_ids("val")["key"] for fold in range(3)]
    assert sorted(sum(folds, [])) == list(ROWS.key)


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"text": "text"}, "data.text: .* has no column text\nits columns are: key, review, verdict, stars"),
        ({"target": "verdikt"}, "did you mean verdict"),
        ({"target": "review"}, "both review"),
        ({"target": "key"}, "no classes"),
        ({"labels": False}, "not a plain number"),
        ({"tokenizer": None}, "set model.network.pretrained or data.tokenizer"),
        ({"path": "."}, "has no .txt files"),
    ],
)
def test_bad_input_names_its_cause(opened, settings, message):
    with pytest.raises(InputError, match=message):
        opened(**settings)


@pytest.mark.slow
def test_it_learns_and_predicts_a_table_a_frame_and_a_folder_in_order(files, cli):
    cli("fit", "--config", "text_classifier", *flags(small("text_classifier", files) | LEARN), "--run_dir", "run")
    new = pd.concat([ROWS[::-1], pd.DataFrame({"review": [None, "good " * 99]})], ignore_index=True)
    new[["stars", "review"]].fillna({"stars": 0}).to_csv("new.csv", index=False)
    cli("predict", "run", "--input", "new.csv", "--output", "table.csv")
    table = pd.read_csv("table.csv")
    assert list(table) == ["prediction", "probability"] and len(table) == 62
    assert list(table.prediction[:60]) == list(new.verdict[:60]) and table.probability.between(0.5, 1).all()
    pd.testing.assert_frame_equal(project.Run("run").predict(new), table, check_dtype=False)
    folder = project.Run("run").predict(write_folder(Path("texts")))
    assert len(folder) == 60 and list(folder.prediction) == [name.split("/")[0] for name in folder.file]


@pytest.mark.slow
def test_a_regressor_predicts_in_the_targets_unit_and_keeps_ids(files):
    settings = small("text_classifier", files) | LEARN | {"data.target": "stars", "data.labels": False}
    recipe = (ROOT / "configs/text_classifier.yaml").read_text()
    Path("stars.yaml").write_text(recipe.replace("classifier.Classifier", "regressor.Regressor"))
    run = project.fit("stars.yaml", settings | {"data.id": "key"})
    predicted = run.predict(files / "reviews.csv")
    assert list(predicted.key) == list(ROWS.key)
    np.testing.assert_allclose(predicted.prediction, ROWS.stars, atol=0.4)
