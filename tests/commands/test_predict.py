import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import project

from tests.helpers import small
from tests.made_up import write_images


def test_images_get_their_classes_in_order_without_the_training_data(files, cli, refused):
    overrides = {
        "data.path": write_images(Path("train")),
        "trainer.max_steps": 30,
        "data.eval_batch_size": 5,
        "validate_every": 30,
    }
    run = project.fit("image_folder", small("image_folder", files) | overrides)
    shutil.rmtree("train")
    shutil.rmtree("data")
    cli("predict", run.path, "--input", files / "images", "--output", "out.csv")
    header, *rows = csv.reader(Path("out.csv").read_text().splitlines())
    assert header == ["file", "class", "probability"]
    assert [row[:2] for row in rows] == [
        [f"{name}/{number:02}.png", name] for name in ("blue", "red") for number in range(12)
    ]
    pixels = torch.tensor(np.stack([Image.open(files / "images" / row[0]) for row in rows])).permute(0, 3, 1, 2)
    mean, std = (torch.tensor(run.data[key]).view(3, 1, 1) for key in ("mean", "std"))
    expected = run.load().network((pixels / 255 - mean) / std).softmax(1).amax(1)
    assert [float(row[2]) for row in rows] == pytest.approx(expected.tolist(), rel=1e-5)

    before = Path("out.csv").read_bytes()
    (write_images(Path("new")) / "red/09.png").write_bytes(b"")
    assert "red/09.png" in refused("predict", run.path, "--input", "new", "--output", "out.csv")
    assert Path("out.csv").read_bytes() == before


@pytest.mark.parametrize("order", ["C", "F"])
def test_arrays_get_arrays(order, files, cli, refused):
    run = project.fit("npz_regressor", small("npz_regressor", files) | {"trainer.limit_predict_batches": 1})
    x = np.random.default_rng(1).normal(size=(21, 5)).astype(">f8", order=order)
    np.savez_compressed("in.npz", x=x, y=x)
    cli("predict", run.path, "--input", "in.npz", "--output", "out.npz", "--trainer.precision", "bf16-mixed")
    torch.testing.assert_close(
        torch.from_numpy(np.load("out.npz")["predictions"]), run.load()(torch.from_numpy(x.astype("f")))
    )
    assert "overwrite the input" in refused("predict", run.path, "--input", "in.npz", "--output", "in.npz")
    assert ".npz" in refused("predict", run.path, "--input", "in.npz", "--output", "out.csv")
    np.savez("in.npz", x=x[:, :4])
    assert "takes (N, 5)" in refused("predict", run.path, "--input", "in.npz")
