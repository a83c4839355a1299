import copy
import shlex
from types import SimpleNamespace

import pytest

from project.core.runs.redaction import HIDDEN, ignored_secrets, redacted, redacted_text, secrets_in, without
from project.core.settings.compose import compose, nest, recipes

WORD = "Zq7hunter2Lm9Xw4Tt8"
NAMES = (
    "api_key apiKey OPENAI_API_KEY token hf_token use_auth_token access-token password db_password_prod db_pass secret "
    "client_secret aws_secret_access_key private_key openai_key key credentials.login headers.Authorization"
)
TEXTS = [
    "postgresql://me:{}@db:5432/cats",
    "redis://:{}@cache",
    "https://me:p@{}@host/a@b",
    "https://{}00@host/repo.git",
    "https://host/a.csv?v=2&token={}&part=1",
    "https://host/a.csv?X-Amz-Signature={}",
    "Server=db;Password={};Port=1",
    "curl -H 'X: Bearer {}'",
    "fit --model.token {} --seed 1",
    "fit --model.api_key='{} too'",
    'fit --data {{"init_args": {{"password": "{}"}}}}',
    "Model(lr=0.1, hf_token='{}')",
    f"hf_{{}}{'a' * 15}",
]
HARMLESS = {
    "tokenizer": "gpt2",
    "max_tokens": 512,
    "tokens": "bytes",
    "token_mixer": "attention",
    "pad_token": "PAD",
    "image_token": "<image>",
    "cls_token": True,
    "eos_token_id": 2,
    "token": None,
    "label_key": "label_2024_version_10",
    "key": "image",
    "secret_bits": 64,
    "password_file": "/run/secrets/db",
    "author": "me",
    "forward_pass": "fused",
    "path": "https://user@host:8080/a@b.csv?rows=3",
}


@pytest.mark.parametrize("name", NAMES.split())
def test_a_secret_is_known_by_its_name_flat_or_nested_and_hidden_wherever_it_stands(name):
    flat = {"model": "a.B", f"model.{name}": WORD, "notes": [f"ran with {WORD}!"], "model.lr": 0.1}
    for settings in (flat, nest(flat), {"callbacks": [nest(flat)]}):
        before = copy.deepcopy(settings)
        assert str(redacted(settings)) == str(settings).replace(WORD, HIDDEN)
        assert settings == before


@pytest.mark.parametrize("text", TEXTS)
def test_a_secret_is_known_by_its_place_in_text(text):
    hidden = redacted_text(text.format(WORD))
    assert WORD not in hidden and hidden.count(HIDDEN) == 1
    assert hidden.startswith(text[:7]) or text.startswith("hf_")
    assert redacted_text(hidden) == hidden


def test_a_short_or_numeric_password_is_hidden_without_damage_to_the_rest():
    settings = {"password": 1234, "steps": 1234, "token": "a", "name": "a cat"}
    assert redacted(settings) == {"password": HIDDEN, "steps": 1234, "token": HIDDEN, "name": "a cat"}


def test_the_environments_secrets_are_known(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", WORD)
    monkeypatch.setenv("PWD", "/home/abcdefghijklmnop1")
    assert redacted_text(f"{WORD} in /home/abcdefghijklmnop1", secrets_in()) == f"{HIDDEN} in /home/abcdefghijklmnop1"


def test_ordinary_settings_stay():
    for settings in [HARMLESS, *(compose(name) for name in recipes())]:
        assert redacted(settings) is settings
    line = shlex.join(word for key, value in HARMLESS.items() for word in (f"--model.{key}", str(value)))
    assert redacted_text(line) == line


def test_what_save_hyperparameters_ignores_is_secret_if_it_looks_like_a_key():
    settings = {
        "model.hub": "a1b2c3d4e5f6g7",
        "model.size": "resnet50_imagenet",
        "model.act": "relu",
        "data.x": "z9" * 9,
    }
    parts = {"model": SimpleNamespace(hparams={"size": 0}), "data": SimpleNamespace(hparams={})}
    assert ignored_secrets(settings, **parts) == {"a1b2c3d4e5f6g7"}


def test_data_loses_only_the_known_secrets():
    checkpoint = {"vocabulary": '{"password": 17}', "columns": {"secret": "text"}, "own": (f"/{WORD}",)}
    assert without(checkpoint, {WORD}) == checkpoint | {"own": (f"/{HIDDEN}",)}
