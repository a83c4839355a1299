"""What the commands' parsers share."""

import argparse
import gc
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from ..errors import InputError
from ..runs.files import local_path
from ..runs.terminal import CLI
from ..settings.compose import Settings, compose, gather, nest
from ..settings.yaml_text import to_yaml
from .put_off import unused_libraries_put_off

if TYPE_CHECKING:
    from ..engine.evaluation import Weights

SETTINGS = (
    "Any other --key value changes a setting, such as --trainer.max_steps 100; `fit --print_config` shows them all."
)


class Parser(argparse.ArgumentParser):
    def __init__(self, command: str, description: str | None, settings: bool = False) -> None:
        epilog = SETTINGS if settings else None
        super().__init__(f"python -m {CLI} {command}", description=description, epilog=epilog, allow_abbrev=False)
        self.takes_settings, self.needs_model = settings, False

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see `{self.prog} --help`")

    def add_config(self, required: bool = True) -> None:
        text = "a recipe's name or a YAML file; give it again for an overlay"
        self.add_argument("-c", "--config", action="append", default=[], metavar="FILE", help=text)
        self.needs_model = required

    def add_run(self, optional: bool = False) -> None:
        self.add_argument("run", type=as_path, nargs="?" if optional else None, metavar="RUN", help="a run folder")
        self.add_argument("--checkpoint", choices=("best", "last"), default="best", help="of the run (default: best)")

    def add_weights(self) -> None:
        """Either a run, or a config and a checkpoint."""
        self.add_run(optional=True)
        self.add_config(required=False)
        self.add_argument("--ckpt_path", type=as_path, metavar="FILE", help="a checkpoint, to go with --config")
        self.add_argument("--print_config", action="store_true", help="print the whole config, and stop")

    def add_grid(self, required: bool) -> None:
        text = "the values of a setting; config=A,B are named variants, each a recipe or an overlay"
        self.add_argument(
            "--grid", action="append", type=as_pair, default=[], required=required, metavar="KEY=A,B", help=text
        )

    def parse(self, words: Sequence[str]) -> argparse.Namespace:
        """Options that the command does not have itself become `overrides`."""
        own, options, remaining = [], [], iter(words)
        for word in remaining:
            name, equals, value = word.partition("=")
            if (
                self.takes_settings
                and name.startswith("--")
                and name != "--"
                and name not in self._option_string_actions
            ):
                value = value if equals else next(remaining, "--")
                if not equals and value.startswith("--"):  # argparse would also refuse `-1e-3`
                    self.error(f"argument {name}: expected one argument")
                options.append((name[2:], value))
            else:
                own.append(word)
        for key, value in options:
            if key.endswith(".help"):
                print_class_help(key.removesuffix(".help"), value)
                self.exit()
        args = self.parse_args(own)
        args.overrides = gather(options)
        configs = self.needs_model and (args.config or "config" in dict(getattr(args, "grid", [])))
        if self.needs_model and not configs and not any(key.startswith("model") for key, _ in options):
            self.error("give a recipe with --config, or a LightningModule with --model")
        return args


def as_path(text: str) -> Path:
    try:
        return local_path(text)
    except InputError as error:  # argparse would hide the message of a ValueError
        raise argparse.ArgumentTypeError(str(error)) from None


def as_pair(text: str) -> tuple[str, str]:
    key, equals, values = text.partition("=")
    if not (key and equals):
        raise argparse.ArgumentTypeError(f"expected KEY=A,B but got {text}")
    return key, values


def import_lightning() -> None:
    """A quarter of the import's time is the garbage collector's, walking objects that live for ever."""
    if "lightning" not in sys.modules:
        gc.disable()
        with unused_libraries_put_off():
            import lightning  # noqa: F401
        gc.freeze()
        gc.enable()


def print_config(settings: Settings) -> None:
    import_lightning()
    from ..settings.config import resolve

    sys.stdout.buffer.write(to_yaml(nest(resolve(settings).settings)).encode())  # UTF-8 in any locale


def print_class_help(key: str, name: str) -> None:
    import_lightning()
    from ..settings import schema

    print(schema.class_help(key, name), end="")


def weights_from(args: Any) -> "Weights | None":
    """What `add_weights` asked for; None once --print_config has been served."""
    if args.run and args.ckpt_path or not (args.run or args.config and (args.ckpt_path or args.print_config)):
        raise InputError("give either a run folder, or --config and --ckpt_path")
    import_lightning()
    from ..engine.evaluation import Weights

    if args.run:
        weights = Weights.of_run(args.run, args.checkpoint, args.overrides, args.config)
    else:
        weights = Weights(compose(args.config, args.overrides), args.ckpt_path)
    if not args.print_config:
        return weights
    print_config(weights.settings)
    return None
