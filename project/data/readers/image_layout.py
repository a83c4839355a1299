"""Which folders of images are splits, and which are classes. A folder's name alone does not tell: `train` may be either."""

import unicodedata
from pathlib import Path

from project.core.data.names import SPLITS, split_of
from project.core.errors import InputError

Groups = dict[str, list[Path]]


def by_folder(root: Path, images: list[Path]) -> dict[Path, list[Path]]:
    """The images under each of the root's folders."""
    depth = len(root.parts)
    groups: Groups = {}
    for image in images:
        if len(image.parts) > depth + 1:
            groups.setdefault(image.parts[depth], []).append(image)
    return {root / name: group for name, group in groups.items()}


def class_name(folder: Path) -> str:
    """Composed, since macOS stores an accent as a character of its own."""
    return unicodedata.normalize("NFC", folder.name)


def by_class(root: Path, images: list[Path]) -> Groups:
    stray = next((image for image in images if image.parent == root), None)
    if stray:
        raise InputError(f"{stray} is in no class's folder; the layout is {root}/CLASS/FILE")
    found: Groups = {}
    for folder, group in by_folder(root, images).items():
        found.setdefault(class_name(folder), []).extend(group)
    return dict(sorted(found.items()))


def are_splits(folders: dict[Path, list[Path]]) -> bool:
    """Whether the folders are meant as splits, even if they are not all in order."""
    kinds = [split_of(folder.name) for folder in folders]
    if len(kinds) > 1 and None not in kinds and len(set(kinds)) == len(kinds):
        return True
    exact = {SPLITS.get(folder.name.lower()) for folder in folders} - {None}
    nested = {split_of(folder.name) for folder, images in folders.items() if by_folder(folder, images)} - {None}
    return {"train"} < exact or {"train"} < nested or "train" in exact & nested


def by_split(root: Path, images: list[Path], trained: list[str] | None = None) -> dict[str, Groups]:
    """Folders that are named exactly as the `trained` classes are those classes, whatever they look like."""
    folders = by_folder(root, images)
    if sorted(map(class_name, folders)) == trained or not are_splits(folders):
        if len(folders) == 1:
            ((wrapper, inside),) = folders.items()
            if by_folder(wrapper, inside):
                return by_split(wrapper, inside, trained)
        return {"train": by_class(root, images)}
    splits: dict[str, Groups] = {}
    for folder, inside in folders.items():
        split = split_of(folder.name)
        if split is None:
            raise InputError(
                f"{folder} lies beside train/ but is no split; name it val or test, or move it\n"
                f"if train is a class, put all the classes into a new folder {root}/train"
            )
        if split in splits:
            raise InputError(f"{folder} is a second {split} split; merge the two, or move one")
        doubled = folder / folder.name  # as an archive unpacks into a folder of its own name
        splits[split] = by_class(doubled if list(by_folder(folder, inside)) == [doubled] else folder, inside)
    if "train" not in splits:
        raise InputError(f"{root} has the splits {' and '.join(splits)}, but none for training; add train/")
    return {name: splits[name] for name in ("train", "val", "test") if name in splits}
