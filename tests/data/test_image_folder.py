import os
import shutil
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import project
from project.core.data.image_files import decode
from project.core.data.inputs import read_input
from project.data.image_folder import ImageFolder
from project.data.images import crop_and_flip
from project.tasks.classifier import Classifier

from tests.helpers import small
from tests.made_up import write_images


@pytest.mark.parametrize(
    ("mode", "colour", "name", "expected"),
    [
        ("L", 90, "a.png", [90] * 3),
        ("I;16", 90 * 256, "a.png", [90] * 3),
        ("1", 1, "a.bmp", [255] * 3),
        ("RGBA", (0, 0, 0, 0), "a.png", [255] * 3),
        ("LA", (0, 255), "a.png", [0] * 3),
        ("P", (200, 10, 30), "a.gif", [200, 10, 30]),
        ("CMYK", (0, 255, 255, 0), "a.JPG", [255, 0, 0]),
    ],
)
def test_every_mode_becomes_rgb(mode, colour, name, expected):
    Image.new(mode, (300, 170), colour).save(name)
    pixels = decode(Path(name), (3, 8, 8))
    assert pixels.shape == (3, 8, 8) and pixels[:, 4, 4].tolist() == pytest.approx(expected, abs=2)


def test_a_photo_is_turned_upright():
    upright = np.random.default_rng(0).integers(256, size=(8, 8, 3), dtype=np.uint8)
    exif = Image.Exif()
    exif[0x0112] = 6  # to be turned clockwise
    Image.fromarray(np.rot90(upright)).save("photo.png", exif=exif)
    assert np.array_equal(decode(Path("photo.png"), (3, 8, 8)), upright.transpose(2, 0, 1))


def test_clutter_changes_nothing_and_nothing_is_written_beside_the_images(capsys):
    clean = ImageFolder(path=write_images(Path("clean"), ("crème brûlée", "tart"))).info
    folder = write_images(Path("real"), ("cre\u0300me bru\u0302le\u0301e", "tart"))
    for name in (".DS_Store", "tart/._00.png", "tart/Thumbs.db", "tart/notes.txt", "README.md"):
        (folder / name).write_bytes(b"\0\1")
    (folder / "tart/00.png").rename(folder / "tart/00.PNG")
    before = sorted(folder.rglob("*"))
    assert (
        ImageFolder(path=folder).info == clean == ImageFolder(path=shutil.make_archive("all", "zip", ".", "real")).info
    )
    assert (clean.classes, clean.sizes) == (["crème brûlée", "tart"], {"train": 20, "val": 2, "test": 2})
    assert sorted(folder.rglob("*")) == before and capsys.readouterr().err.count("decoding") == 1


def test_split_folders_are_kept_and_labelled_by_name():
    write_images(Path("set/train"), ("a", "b", "c"))
    write_images(Path("set/test"), ("c",), count=3)
    data = ImageFolder(path="set")
    assert data.info.sizes == {"train": 33, "val": 3, "test": 3}
    assert data.splits["test"].gather(torch.arange(3))[1].tolist() == [2, 2, 2]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda: Path("set/train/red/03.png").write_bytes(b"nothing"), "red/03.png"),
        (lambda: os.truncate("set/train/red/03.png", 200), "red/03.png"),
        (lambda: write_images(Path("set/test"), ("green",)), "class green is in test/"),
        (
            lambda: Image.new("1", (9000, 9000)).save("set/train/red/huge.png"),
            "huge.png is above the limit of 64,000,000",
        ),
        (lambda: Image.new("1", (20000, 10000)).save("set/train/red/huge.png"), "huge.png is above the limit"),
        (lambda: shutil.rmtree("set/train/red"), "at least 2"),
        (lambda: shutil.copy("set/train/red/03.png", "set/train"), "in no class's folder"),
    ],
)
def test_what_is_wrong_is_named(spoil, message, refused):
    write_images(Path("set/train"))
    spoil()
    assert message in refused("fit", "--config", "image_folder", "--data.path", "set")


def test_crop_and_flip_equal_a_loop_over_the_images():
    images, draws = (
        torch.randint(256, (20, 3, 6, 7), dtype=torch.uint8),
        torch.randint(5, (3, 20)) % torch.tensor([[5], [5], [2]]),
    )
    for image, (top, left, mirror), result in zip(images, draws.T, crop_and_flip(images, 2, draws), strict=True):
        crop = np.pad(image.numpy(), [(0, 0), (2, 2), (2, 2)], "reflect")[:, top : top + 6, left : left + 7]
        assert np.array_equal(result.numpy(), crop[..., ::-1] if mirror else crop)


@pytest.mark.slow
def test_augmentation_does_not_depend_on_the_split_of_the_batch(files, monkeypatch):
    seen, run = [], Classifier.run
    monkeypatch.setattr(
        Classifier, "run", lambda task, net, batch: (task.training and seen.append(batch.x)) or run(task, net, batch)
    )
    results = []
    for changes in ({}, {"data.batch_size": 2, "trainer.accumulate_grad_batches": 2}, {"data.padding": 0}):
        project.fit("image_folder", small("image_folder", files) | changes)
        results.append(torch.cat(seen))
        seen.clear()
    assert torch.equal(results[0], results[1]) and not torch.equal(results[0], results[2])


@pytest.mark.parametrize(
    "names",
    ["Training Validation Testing", "TRAIN dev test", "seg_train/seg_train valset seg_test", "train2 val2 test2"],
)
def test_the_usual_names_of_splits_are_splits(names):
    for name, count in zip(names.split(), (4, 3, 2), strict=True):
        write_images(Path("set/wrapper", name), count=count)
    info = ImageFolder(path="set").info
    assert (info.classes, info.sizes) == (["blue", "red"], {"train": 8, "val": 6, "test": 4})


@pytest.mark.parametrize("classes", [["bus", "car", "train"], ["test tube", "train station", "zoo"]])
def test_a_class_may_be_called_train(classes):
    assert ImageFolder(path=write_images(Path("set"), classes)).info.classes == classes


@pytest.mark.slow
@pytest.mark.parametrize(
    ("folders", "message"),
    [
        ("train/a train/b extra/a", "extra lies beside train/"),
        ("train/a train/b val/a valid/a", "second val split"),
        ("val/a test/a", "none for training"),
        ("train/cat train/dog test/Cat", "did you mean cat?"),
        ("train test", "in no class's folder"),
    ],
)
def test_a_layout_that_makes_no_sense_is_named(folders, message, refused):
    write_images(Path("set"), folders.split(), count=2)
    assert message in refused("fit", "--config", "image_folder", "--data.path", "set")


def test_the_header_gives_the_classes_and_what_was_skipped_note(files, capsys):
    folder = write_images(Path("set"))
    (folder / "red/again").symlink_to("..")
    (folder / "red/gone.png").symlink_to("nothing.png")
    (folder / "red/raw.cr2").touch()
    run = project.fit("image_folder", small("image_folder", files) | {"data.path": folder})
    printed = " ".join("".join(capsys.readouterr()).split())
    assert sum(run.data["sizes"].values()) == 24
    assert all(part in printed for part in ("2 classes: blue, red", "red/again", "red/gone.png", "red/raw.cr2"))


@pytest.mark.parametrize(
    ("dtype", "black", "white"),
    [("f4", 0, 1), ("f4", 0, 255), ("f4", -1000, 3000), ("i4", 0, 255), ("i4", -5, 2**30), ("u2", 0, 4095)],
)
def test_deep_images_keep_their_picture_and_their_brightness(dtype, black, white):
    ramp = np.linspace(0, 1, 64).reshape(8, 8)
    for name, picture in {"bright": ramp, "dark": ramp / 8}.items():
        Path("set", name).mkdir(parents=True)
        Image.fromarray((black + picture * (white - black)).astype(dtype)).save(f"set/{name}/0.tif")
    data = ImageFolder(path="set", size=8)
    pixels = data.splits["train"].gather(torch.arange(2))[0]
    assert pixels[:, 0].numpy() == pytest.approx(255 * np.stack([ramp, ramp / 8]), abs=1.01)
    ((predicted_from, _),) = read_input(Path("set/dark"), data.info, 4)
    assert torch.equal(predicted_from, pixels[1:])


def pixels_of(save, suffix):
    """Of a bright and a dark ramp, for training and as `predict` reads them."""
    ramp = np.linspace(0, 1, 64).reshape(8, 8)
    for name, picture in {"bright": ramp, "dark": ramp / 8}.items():
        Path("set", name).mkdir(parents=True)
        save(picture, Path("set", name, f"0{suffix}"))
    data = ImageFolder(path="set", size=8)
    pixels = data.splits["train"].gather(torch.arange(2))[0]
    assert torch.equal(pixels, torch.cat([x for x, _ in data.read_input(Path("set"), data.info)]))
    return pixels.numpy(), 255 * np.stack([ramp, ramp / 8])


@pytest.mark.parametrize(
    ("dtype", "white", "fill", "declared"),
    [
        ("f4", 1, -9999, "-9999"),
        ("f4", 1, 2, "2"),
        ("f4", 1, np.finfo("f4").min, "-3.40282e+38"),
        ("f4", 1, np.nan, "nan"),
        ("f4", 1, -9999, "none"),
        ("u2", 4095, 65535, "65535"),
    ],
)
def test_a_pixel_without_data_is_black_and_changes_no_other(dtype, white, fill, declared):
    def save(picture, file):
        values = (picture * white).astype(dtype)
        values[0, 0] = fill
        Image.fromarray(values).save(file, tiffinfo={42113: declared})

    pixels, wanted = pixels_of(save, ".tif")
    assert pixels[:, 0] == pytest.approx(wanted, abs=1.01)


def write_deep_png(values, file):
    """Pillow writes no colours of 16 bits."""

    def chunk(kind, content):
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))

    height, width, channels = values.shape
    header = struct.pack(">2I5B", width, height, 16, {2: 4, 3: 2, 4: 6}[channels], 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    file.write_bytes(b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b""))


@pytest.mark.parametrize("white", [4095, 65535])
@pytest.mark.parametrize("alpha", [False, True])
def test_deep_colours_keep_all_their_levels(white, alpha):
    def save(picture, file):
        colours = [picture * white, picture * white / 2, picture.T * white]
        write_deep_png(np.dstack(colours + [np.full((8, 8), 65535)] * alpha), file)

    pixels, wanted = pixels_of(save, ".png")
    assert pixels == pytest.approx(np.stack([wanted, wanted / 2, wanted.mT], axis=1), abs=1.01)
