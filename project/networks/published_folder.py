"""`export --format hf`: a trained model as a folder that `from_pretrained` and `pipeline` load."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from project.core.batch import DataInfo
from project.core.errors import InputError
from project.core.weights import head_of, layer_of
from project.hub import PROBE, library, open_tokenizer
from project.image_processor import TIMM, ImageProcessor, centre_crop, channels_of, load_processor

Inputs = tuple[Tensor, dict[str, Tensor]]  # for the run, and the same for transformers


def write_tokenizer(folder: Path, info: DataInfo) -> Inputs:
    stored, transformers = info.preprocessing, library()
    tokenizer, settings = open_tokenizer(stored), dict(stored.get("tokenizer_settings", {}))
    if stored["pad"] is not None:
        settings["pad_token"] = tokenizer.id_to_token(stored["pad"])
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        model_max_length=stored.get("seq_len", stored["longest"]),
        truncation_side=stored.get("truncation_side", "right"),
        padding_side="left" if info.architecture.get("padding") == "left" else "right",
        model_input_names=["input_ids", "attention_mask", *["token_type_ids"] * bool(stored.get("token_types"))],
        **settings,
    ).save_pretrained(folder)
    theirs = transformers.AutoTokenizer.from_pretrained(folder)(PROBE, return_tensors="pt")
    return torch.tensor([open_tokenizer(stored).encode(PROBE).ids]), dict(theirs)


def write_processor(folder: Path, info: DataInfo, config: Any) -> Inputs:
    """The run's own. Where it had none, one that takes the centre, as the run does."""
    (_, height, width), channels = info.shape, channels_of(config)
    pixels = np.random.default_rng(0).integers(256, size=(height, width, info.inputs), dtype=np.uint8)
    image = Image.fromarray(pixels.squeeze(2) if info.inputs == 1 else pixels)
    if "processor" in info.preprocessing:
        processor = ImageProcessor(info.preprocessing["processor"], channels)
        ours = processor.pixels(image)
    else:
        mean, std = (np.broadcast_to(values or 0, channels).tolist() for values in (info.mean, info.std))
        plain = {"image_processor_type": "BitImageProcessor", "image_mean": mean, "image_std": std}
        geometry = centre_crop(height, width) | {"do_convert_rgb": channels == 3, "resample": Image.Resampling.BICUBIC}
        processor = ImageProcessor((info.architecture.get("processor") or plain) | geometry, channels)
        ours = pixels.transpose(2, 0, 1)
    if TIMM in processor.settings:
        setattr(config, TIMM, processor.settings[TIMM])
        config.save_pretrained(folder)
    processor.published.save_pretrained(folder)
    return torch.from_numpy(ours[None]), dict(load_processor(folder)(image, return_tensors="pt"))


def resize_positions(model: Any, height: int, width: int) -> None:
    """A run interpolates a vision transformer's positions in every call, which `pipeline` cannot ask for."""
    for layer in model.modules():
        table = getattr(layer, "position_embeddings", None)
        if isinstance(table, nn.Parameter) and hasattr(layer, "interpolate_pos_encoding"):
            no_tokens = table.new_empty(1, 0, table.size(-1))
            layer.position_embeddings = nn.Parameter(layer.interpolate_pos_encoding(no_tokens, height, width))
            getattr(model.config, "vision_config", model.config).image_size = (
                height if height == width else [height, width]
            )


def undo_target_scale(model: Any, info: DataInfo) -> None:
    """The head learnt standardised targets, and is to give them in their own unit."""
    scale = info.preprocessing["target"]
    head = model.get_submodule(layer_of(head_of(model, info.outputs)[0]))
    head.weight *= scale["std"]
    if head.bias is not None:
        head.bias.copy_(head.bias * scale["std"] + scale["mean"])


@torch.no_grad()
def write_folder(model: Any, folder: Path, info: DataInfo, forward: Callable[[Tensor], Tensor], resized: bool) -> None:
    """Changes `model`. The folder is then loaded, and must give what `forward`, the run's, gave."""
    if "tokenizer" in info.preprocessing:
        ours, theirs = write_tokenizer(folder, info)
    elif info.mean:
        ours, theirs = write_processor(folder, info, model.config)
    else:
        ours = torch.ones(1, *info.shape, dtype=torch.int64 if info.tokens else torch.float32)
        theirs = {model.main_input_name: ours}
    wanted = forward(ours)
    if resized:
        resize_positions(model, *info.shape[1:])
    if "std" in info.preprocessing.get("target", {}):
        undo_target_scale(model, info)
    if info.classes:
        model.config.id2label = dict(enumerate(info.classes))
        model.config.label2id = {name: number for number, name in enumerate(info.classes)}
    if not model.can_generate():  # which tells `pipeline` whether to take a softmax
        model.config.problem_type = "single_label_classification" if info.classes else "regression"
    model.save_pretrained(folder)
    try:
        logits = type(model).from_pretrained(folder)(**theirs).logits[..., : wanted.size(-1)]
        torch.testing.assert_close(logits, wanted, rtol=0, atol=1e-3 * wanted.abs().max().item())
    except (AssertionError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(
            f"transformers does not give the run's outputs from such a folder ({' '.join(str(error).split())[:200]})\n"
            "use --format pt2 or onnx, which also hold what the task does around the model"
        ) from error
