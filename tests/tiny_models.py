"""Tiny Hugging Face models with random weights, saved as published ones are."""

import pytest
import torch

from tests.made_up import prose

SIZES = dict(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=16)
MEAN, STD = [0.1, 0.2, 0.3], [0.4, 0.5, 0.6]


def write_byte_pairs(folder, start=False, **settings):
    """GPT-2's kind of tokenizer. It has learnt no accents, so that such a character takes several tokens."""
    import transformers
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(initial_alphabet=alphabet, special_tokens=["<|endoftext|>"], show_progress=False)
    tokenizer.train_from_iterator([prose().replace("é", "")], trainer)
    if start:
        tokenizer.post_processor = processors.TemplateProcessing(
            "<|endoftext|> $A", special_tokens=[("<|endoftext|>", 0)]
        )
    settings |= {"tokenizer_object": tokenizer, "eos_token": "<|endoftext|>"}
    transformers.PreTrainedTokenizerFast(**settings).save_pretrained(folder)
    return tokenizer.get_vocab_size()


def write_gpt(folder):
    import transformers

    size = write_byte_pairs(folder) + 3  # rounded up, as many vocabularies are
    shape = dict(n_embd=16, n_layer=1, n_head=2, n_positions=32, bos_token_id=0, eos_token_id=0)
    transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=size, **shape)).save_pretrained(folder)


def write_bert(folder):
    """An encoder without a head, in half precision."""
    import transformers

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "cat", "sat", "on", "cafe", "mat", "a", "good", "bad"]
    transformers.BertTokenizer(vocab={word: number for number, word in enumerate(words)}).save_pretrained(folder)
    config = transformers.BertConfig(vocab_size=len(words), max_position_embeddings=32, **SIZES)
    transformers.BertModel(config).half().save_pretrained(folder)


def write_vit(folder):
    """A classifier of cats and dogs, with a size and a normalisation of its own."""
    import transformers

    config = transformers.ViTConfig(image_size=16, patch_size=4, id2label={0: "cat", 1: "dog"}, **SIZES)
    transformers.ViTForImageClassification(config).save_pretrained(folder)
    size = {"height": 16, "width": 16}
    transformers.ViTImageProcessorPil(size=size, image_mean=MEAN, image_std=STD).save_pretrained(folder)


def tiny(name, files):
    """The folder of the model `gpt`, `bert` or `vit`, which is written when it is first asked for."""
    pytest.importorskip("transformers").logging.disable_progress_bar()
    if not (folder := files / f"tiny_{name}").exists():
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            {"gpt": write_gpt, "bert": write_bert, "vit": write_vit}[name](folder)
    return folder


def published(name):
    """Fetch a real model into the hub's cache, or skip the test."""
    from huggingface_hub import snapshot_download

    try:
        return snapshot_download(name, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    except Exception as error:
        pytest.skip(f"needs {name} from the hub: {type(error).__name__}")
