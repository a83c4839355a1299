"""All that is known of older formats. A stored run is lifted to today's as it is opened, and no other file knows.

Lifting happens in memory, so a run on a read-only disk opens too. A resume then writes today's format.
Format 1 was written by two releases: 7fe8b5b, and 6061213, which stored more. `tests/fixtures/` has runs of both.
"""

import json
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .errors import InputError
from .settings.compose import Settings, flatten, nest
from .settings.yaml_text import read_yaml

if TYPE_CHECKING:
    from torch import nn

FORMAT = 2  # raise it with the first change to what is stored after a release, and add that release's fixtures

Stored = dict[str, Any]


def format_of(stored: Stored, path: object) -> int:
    """Of a run's metadata, or of a checkpoint. One that another program wrote has nothing to lift."""
    version = stored.get("format")
    if not isinstance(version, int):
        return FORMAT
    if version > FORMAT:
        raise InputError(f"{path} has format {version}, newer than this version's {FORMAT}; update the package")
    return version


# The run folder


def old_defaults(settings: Settings, metadata: Stored) -> Settings:
    """What a run of format 1 meant by the settings that it lacks, or whose default has changed."""
    old: Settings = {}
    data = str(settings.get("data")).partition(".")[2]  # without the package's name
    if metadata.get("global_batch_size"):  # it means nothing to the shipped data, for which 7fe8b5b stored false
        old["trainer.use_distributed_sampler"] = True
    precision = [metadata, *metadata["resumes"]][-1].get("precision")
    if settings.get("trainer.precision") is None and precision in ("bf16-mixed", "16-mixed"):  # the default on a GPU
        old["trainer.precision"] = precision
    # A resume under 6061213 noted the keys that were new to the run.
    began_with_7fe8b5b = "data.fold" not in settings or any(
        "data.fold" in one["changes"] for one in metadata["resumes"]
    )
    if data == "data.npz.Npz" and began_with_7fe8b5b:
        old["data.arrays"] = ["x", "y", "x_train", "y_train", "x_val", "y_val", "x_test", "y_test"]
        old["data.channels_last"] = False
    path = str(settings.get("data.path"))
    if settings.get("data.raw") is False and (
        ".json" in path.lower() or data == "data.text.Text" and path[-4:] != ".txt"
    ):
        old["data.field"] = None  # JSON records were plain text
    return old


def lift_config(config: Stored, metadata: Stored) -> Stored:
    if metadata.get("format", FORMAT) == FORMAT:
        return config
    settings = flatten(config)
    return nest(settings | old_defaults(settings, metadata) | {"weights_only": True})


def lift_metadata(metadata: Stored, config_file: Path) -> Stored:
    """`old_defaults` names the settings that `fit --resume` and `sweep` keep, though their config leaves them open."""
    if metadata.get("format", FORMAT) == FORMAT:
        return metadata
    return metadata | {"format": FORMAT, "old_defaults": list(old_defaults(flatten(read_yaml(config_file)), metadata))}


def lift_recipe(configured: Settings, folder: Path) -> Settings:
    """The table recipes were tuned after format 1. Its run or sweep in `folder` goes on with the values that it had."""
    if configured.get("model.network.curve_decay") is None:  # which came with the tuning
        return configured
    tuned = (
        "model.network.",
        "model.optimizer.",
        "model.label_smoothing",
        "model.decay_samples",
        "data.batch_size",
        "validate_every",
        "patience",
    ) + ("trainer.max_steps",) * (configured.get("trainer.max_steps") == 6000)  # any other is the user's own
    for file in [folder / "metadata.json", *folder.glob("*/metadata.json")]:
        with suppress(OSError, ValueError):
            metadata = json.loads(file.read_bytes())
            if metadata.get("format") == 1 or "old_defaults" in metadata:
                stored = flatten(read_yaml(file.with_name("config.yaml")))
                own = {key: value for key, value in stored.items() if key.startswith(tuned)}
                return {key: value for key, value in configured.items() if not key.startswith(tuned)} | own
    return configured


def lift_record(folder: Path) -> Stored:
    """Format 1 had no record. 6061213 kept a digest of the bytes of some modules, and diffs beside it."""
    record: Stored = {}
    with suppress(OSError, ValueError):
        record["fingerprint"] = json.loads((folder / "data.json").read_bytes()).get("fingerprint")
        record["code"] = [{"step": 0, "digests": json.loads((folder / "code" / "digests.json").read_bytes())}]
    return record


def lift_evaluations(summary: Stored) -> list[Stored]:
    """Format 1 had test figures in the summary alone. They are taken to be the run's own."""
    later = summary["metrics"].keys() - summary["final"].keys()
    metrics = {name: summary["metrics"][name] for name in sorted(later) if name.startswith("test")}
    step = summary.get("best_step") or summary["step"]
    about = {"split": "test", "checkpoint": "best", "step": step, "metrics": metrics, "in_summary": True}
    return [about] if metrics else []


def lift_info(info: Stored) -> Stored:
    """The description of the data, as data.json and a task's checkpoint of format 1 have it."""
    if info.get("mean") and "preprocessing" not in info:  # 7fe8b5b scaled images by their type, not by their values
        ranges = {"16-bit": [0, 65536], "integer": [0, 65536], "float": [0, 256]}
        info = info | {"preprocessing": {"pixel_ranges": ranges}}
    if info.get("mean") and "multi_label" not in info:  # colours had 8 bits, and a no-data value was a number
        info = info | {"preprocessing": info["preprocessing"] | {"as_pillow": True}}
    stored = info.get("preprocessing", {})
    labelled_text = "seq_len" in stored and "token_bytes" not in stored
    if ("columns" in stored or labelled_text) and "format" not in stored.get("target", {}):
        info = info | {"preprocessing": lift_table(stored, bool(info["classes"]))}
    return info


def lift_table(stored: Stored, labels: bool) -> Stored:
    """6061213 let each file show its formats, took 007 for 7, and split all rows alike, copies and totals too."""
    missing = ["?", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "<NA>", "#N/A", "#DIV/0!", "#VALUE!", "#REF!"]

    def old_format(names: bool) -> Stored:
        return {"missing": missing if names else [*missing, "-", "None", "none", "NONE"], "lenient": True}

    lifted = stored | {"splits_copies": True, "keeps_totals": True}
    if "columns" in stored:
        lifted["columns"] = [column | old_format(column["kind"] == "category") for column in stored["columns"]]
    return lifted | {"target": stored.get("target", {}) | {"format": old_format(labels)}}


# Checkpoints


def lift_checkpoint(checkpoint: Stored, path: object) -> Stored:
    """`format` stays that of the file."""
    if format_of(checkpoint, path) == FORMAT:
        return checkpoint
    lifted = dict(checkpoint)
    if "updates" in checkpoint and "data" in checkpoint:  # a task's
        lifted["data"] = lift_info(checkpoint["data"])
    per_epoch = checkpoint.get("callbacks", {}).get("Steps", {}).get("per_epoch")
    if "resume" in checkpoint:
        saved = checkpoint["resume"]
        ranks = [lift_rank(rank) for rank in saved["ranks"]]
        lifted["resume"] = {"position": saved["place"], "ranks": ranks, "frozen": saved["frozen"]}
    elif "updates" in checkpoint and per_epoch:  # in 7fe8b5b, the step was all that there was to know
        step = checkpoint["global_step"]
        epoch, batches = divmod(step, per_epoch)
        position = {"epoch": epoch, "batches": batches, "in_all": step, "windows": step, "accumulation": 1}
        lifted["resume"] = {"position": position}
    return lifted


def lift_rank(rank: Stored) -> Stored:
    lifted = {key: value for key, value in rank.items() if key not in ("feeds", "attributes")}
    return lifted | {
        "objects": lift_attributes({owner_path(owner): fields for owner, fields in rank["attributes"].items()}),
        "loaders": [lift_loader(feed, f"train_dataloader[{number}]") for number, feed in enumerate(rank["feeds"])],
        "logged": [lift_logged(item) for item in rank["logged"]],
    }


def owner_path(owner: str) -> str:
    kind, _, name = owner.partition(".")
    if kind == "model":
        return kind + "".join(f"._modules[{part!r}]" for part in name.split(".") if part)
    return name.rpartition(".")[2] if kind == "callback" else kind


def lift_loader(feed: Stored, path: str) -> Stored:
    owners = feed.get("attributes", {})
    steps = {"loader": [""], "sampler": [".sampler"], "batch_sampler": [".batch_sampler"]}
    steps["inner"] = [] if "sampler" in owners else [".batch_sampler.sampler", ".dataset"]
    at_start = lift_attributes({path + step: fields for owner, fields in owners.items() for step in steps[owner]})
    lifted = {"passes": feed["passes"], "done": feed["done"], "at_start": at_start}
    if "stream" in feed:  # it was saved by its `state_dict` alone
        state = lift_attributes({"": {"": feed["stream"]}}, tagged=False)
        lifted |= {"at_start": at_start | {"by_bookmark": True}, "bookmark": {"done": feed["done"], "state": state}}
    return lifted


def lift_attributes(owners: dict[str, Stored], tagged: bool = True) -> Stored:
    """Format 1 saved plain values only, as lists that begin with a tag. This makes a snapshot of them."""
    import numpy as np
    import torch

    data = bytearray()

    def block(tensor: torch.Tensor) -> list[int]:
        start = len(data)
        data.extend(tensor.contiguous().view(-1).view(torch.uint8).numpy().tobytes())
        return [start, len(data)]

    def as_tagged(value: Any) -> Any:
        if isinstance(value, dict):
            return ["dict", [[as_tagged(key), as_tagged(item)] for key, item in value.items()]]
        if isinstance(value, np.ndarray | np.generic):
            return ["array" if isinstance(value, np.ndarray) else "number", torch.from_numpy(np.array(value))]
        if isinstance(value, list | tuple | set):
            return [type(value).__name__, [as_tagged(item) for item in value], None]
        return ["host", value] if isinstance(value, torch.Tensor) else value

    def lift(value: Any) -> Any:
        if isinstance(value, bytes):
            return ["bytes", None, block(torch.tensor(list(value), dtype=torch.uint8))]
        if isinstance(value, complex):
            return ["value", None, "complex", [value.real, value.imag]]
        if not isinstance(value, list):
            return value
        tag, content, *size = value
        if tag in ("host", "device"):
            return [
                "tensor",
                None,
                block(content),
                str(content.dtype),
                content.shape,
                None,
                tag == "host",
                False,
                False,
            ]
        if tag in ("array", "number"):
            return ["array", None, block(content), content.numpy().dtype.str, content.shape, tag == "array"]
        items = content if size else [part for pair in content for part in pair]
        module = "collections" if tag in ("deque", "OrderedDict") else "builtins"
        return ["object", None, module, tag, [lift(item) for item in items], {}, size[0] if size else None, None]

    entries = []
    for path, fields in owners.items():
        for name, value in fields.items():
            if tagged and isinstance(value, list) and value[0] == "generator":
                of_python = value[1][0] == "tuple" and value[1][1][0] == 3
                entries.append([f"{path}.{name}", "(...)", lift(["list", [value[1]], None] if of_python else value[1])])
            else:
                entries.append([path, name, lift(value if tagged else as_tagged(value))])
    raw = torch.from_numpy(np.frombuffer(data, np.uint8))
    return {"entries": json.dumps(entries), "bytes": raw, "lost": [], "largest": "", "roots": []}


def lift_logged(item: Stored) -> Stored:
    """Format 1 had the fields of Lightning's own records."""
    meta, values = item["meta"], item["values"]
    same = ("name", "prog_bar", "logger", "on_step", "on_epoch", "reduce_fx", "add_dataloader_idx", "metric_attribute")
    return {name: meta[name] for name in same} | {
        "hook": meta["fx"],
        "sync_dist": item["sync"]["_should"],
        "rank_zero_only": item["sync"]["rank_zero_only"],
        "total": values.get("value"),
        "weight": values.get("cumulated_batch_size"),
        "latest": values.get("_forward_cache"),
    }


def lift_optimizers(checkpoint: Stored, network: "nn.Module") -> None:
    """7fe8b5b did not store which parameters a task's groups hold. Only the network can tell, so this comes last."""
    if checkpoint.get("format") != 1 or "updates" not in checkpoint:
        return
    from torch import nn

    members: dict[str, list[str]] = {"hidden": [], "ends": [], "vectors": []}
    for name, parameter in network.named_parameters():
        path, _, leaf = name.rpartition(".")
        owner = network.get_submodule(path)
        if parameter.ndim < 2 or "bias" in leaf or isinstance(owner, nn.LayerNorm | nn.RMSNorm):
            members["vectors"].append(name)
        else:
            members["ends" if isinstance(owner, nn.Embedding) else "hidden"].append(name)
    if members["hidden"]:
        members["ends"].append(members["hidden"].pop())
    for state in checkpoint["optimizer_states"]:
        for group in state["param_groups"]:
            if "members" not in group and group.get("name") in members:
                trained = [name for name in members[group["name"]] if network.get_parameter(name).requires_grad]
                group["members"] = [f"network.{name}" for name in trained]
