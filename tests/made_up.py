"""Small inputs in every format that the package reads."""

import gzip
import io
import random
import struct
import tarfile

import numpy as np
import pandas as pd
from PIL import Image


def prose(words=600, seed=0):
    rng = random.Random(seed)
    return "".join(
        rng.choice(["the", "cat", "sat", "on", "café", "mat", "a"]) + rng.choice("   \n") for _ in range(words)
    )


def reviews(count=60):
    """Rows of (id, text, class, stars). One word of a text gives its class."""
    rng = random.Random(0)
    for number in range(count):
        verdict = ("bad", "good")[number % 2]
        words = [*rng.choices(["the", "cat", "sat", "on", "café", "mat", "a"], k=rng.randrange(1, 12)), verdict]
        yield f"{number:03}", " ".join(rng.sample(words, len(words))), verdict, 1.5 + 3 * (number % 2)


def write_reviews(file, count=60):
    rows = [("key", "review", "verdict", "stars"), *reviews(count)]
    file.write_text("".join(",".join(map(str, row)) + "\n" for row in rows), encoding="utf-8")


def write_images(folder, classes=("blue", "red"), count=12):
    rng = np.random.default_rng(0)
    for label, name in enumerate(classes):
        (folder / name).mkdir(parents=True)
        for number in range(count):
            pixels = rng.integers(100, size=(12, 12, 3), dtype=np.uint8)
            pixels[..., 2 - 2 * label % 3] += 150
            Image.fromarray(pixels).save(folder / name / f"{number:02}.png")
    return folder


def write_idx(folder, zipped=True):
    rng, arrays = np.random.default_rng(0), {}
    folder.mkdir(parents=True)
    for prefix, count in (("train", 40), ("t10k", 10)):
        arrays[f"{prefix}-images-idx3-ubyte"] = rng.integers(256, size=(count, 12, 12), dtype=np.uint8)
        arrays[f"{prefix}-labels-idx1-ubyte"] = np.arange(count, dtype=np.uint8) % 10
    for name, array in arrays.items():
        content = struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape) + array.tobytes()
        (folder / f"{name}{'.gz' * zipped}").write_bytes(gzip.compress(content) if zipped else content)
    return list(arrays.values())


def write_cifar(path, hundred=False):
    rng = np.random.default_rng(0)
    names = ["train.bin", "test.bin"] if hundred else [*(f"data_batch_{i}.bin" for i in range(1, 6)), "test_batch.bin"]
    with tarfile.open(path, "w:gz") as archive:
        for name in names:
            pixels, labels = (
                rng.integers(256, size=(8, 3, 32, 32), dtype=np.uint8),
                np.arange(8) * (12 if hundred else 1),
            )
            content = b"".join(
                bytes([19, y] if hundred else [y]) + x.tobytes() for x, y in zip(pixels, labels, strict=True)
            )
            member = tarfile.TarInfo(f"{'cifar-100-binary' if hundred else 'cifar-10-batches-bin'}/{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return pixels, labels  # of the test set


def write_books(folder, count=10):
    rng = np.random.default_rng(0)
    (folder / "books_16384/files").mkdir(parents=True)
    for split in ("train", "test_iid", "test_java"):
        books = {f"files/{split}_{i}.npy": rng.integers(3, 16384, rng.integers(5, 40), np.uint16) for i in range(count)}
        for name, tokens in books.items():
            np.save(folder / "books_16384" / name, tokens)
        np.save(
            folder / f"file_list_{split}.npy", np.array([[name, str(len(tokens))] for name, tokens in books.items()])
        )
    return folder / "books_16384"


def flats(rows=200, seed=0):
    """A table with a column of every kind. `rent` follows from the area and the town, and `market` from the rent."""
    rng = np.random.default_rng(seed)
    area, town = rng.uniform(20, 120, rows).round(2), rng.choice(["Köln", "Bonn", "Ulm"], rows)
    rent = (5000 + 10 * area + 400 * (town == "Köln")).round(1)
    return pd.DataFrame(
        {
            "flat": [f"{number:04}" for number in range(rows)],
            "area": area,
            "town": town,
            "floor": np.where(rng.random(rows) < 0.2, np.nan, rng.integers(9, size=rows)),
            "lift": rng.choice(["yes", "no"], rows),
            "listed": (np.datetime64("2024-01-01") + rng.integers(365, size=rows)).astype(str),
            "country": "DE",
            "advert": [f"a fine flat, number {number}" for number in range(rows)],
            "rent": rent,
            "market": np.where(rent > 5800, "dear", "cheap"),
        }
    )


def write_all(folder, scale=1):
    flats(200 * scale).to_csv(folder / "flats.csv", index=False)
    (folder / "corpus.txt").write_text(prose(600 * scale), encoding="utf-8")
    write_reviews(folder / "reviews.csv", 60 * scale)
    write_images(folder / "images", count=12 * scale)
    write_idx(folder / "idx")
    write_cifar(folder / "cifar.tar.gz")
    write_books(folder, 10 * scale)
    x = np.random.default_rng(0).normal(size=(40 * scale, 5))
    np.savez(folder / "labels.npz", x=x, y=x[:, :3].argmax(1))
    np.savez(folder / "values.npz", x=x, y=x.sum(1))
    return folder
