"""A folder for each class, with or without a folder for each split above them."""

from pathlib import Path

from research.base.errors import UserError, listing
from research.base.progress import say
from research.data import labels
from research.data.config import DataConfig
from research.data.listing import SPLITS, TRAIN, Listing, split_named, splits_in_paths
from research.data.sources import files


def has_classes(root: Path) -> bool:
    """Whether two or more folders of images stand where classes would."""
    try:
        train = _split_folders(root)[TRAIN]
    except UserError:
        return False
    return len(_image_folders(train)) > 1


def read(root: Path, config: DataConfig) -> Listing:
    if config.group_column not in (None, "off", "subfolder"):
        raise UserError("For class folders, data.group_column can only be `subfolder`.")
    paths: list[str] = []
    classes: list[str] = []
    splits: list[str] = []
    groups: list[str] = []
    others: list[str] = []
    split_folders = _split_folders(root)
    for split, folder in split_folders.items():
        prefix = "".join(f"{part}/" for part in folder.relative_to(root).parts)
        _check_not_nested(folder)
        found = [path.partition("/") for path in files.walk(folder)]
        order = {name: i for i, name in enumerate(labels.in_order({top for top, _, _ in found}))}
        for top, slash, rest in sorted(found, key=lambda parts: order[parts[0]]):
            if not files.is_image(rest or top):
                others += [f"{prefix}{top}/{rest}"] if rest else []
                continue
            paths.append(f"{prefix}{top}{slash}{rest}")
            classes.append(labels.clean(top) if rest else "")
            splits.append(split)
            by_subfolder = config.group_column == "subfolder" and "/" in rest
            groups.append(rest.partition("/")[0] if by_subfolder else "")

    if not any(label for label, split in zip(classes, splits, strict=True) if split == TRAIN):
        raise UserError(
            f"Found no class folders with images in {split_folders[TRAIN]}. Put each class's "
            "images in a folder of its name, or add a CSV file of file names and labels."
        )
    if config.group_column == "subfolder" and not any(groups):
        raise UserError("data.group_column is `subfolder`, but no class folder has subfolders.")
    if len(split_folders) == 1:
        splits = splits_in_paths(paths) or splits
    if others:
        say(f"Passed over files that are not named as images: {listing(others, 3)}.")
    targets = labels.interpret(classes, config) if config.target == "number" else classes
    return Listing.of(files.ImageFiles(str(root), paths), paths, targets, splits, groups)


def _image_folders(folder: Path) -> list[str]:
    names = files.children(folder)[0]
    return [name for name in names if any(map(files.is_image, files.walk(folder / name)))]


def _check_not_nested(folder: Path) -> None:
    """Some archives hold a second copy of the class folders, which would pass for a class."""
    classes = files.children(folder)[0]
    for name in classes:
        if len(inside := sorted({*files.children(folder / name)[0]} & {*classes} - {name})) > 1:
            raise UserError(
                f"{folder / name} holds folders named like the classes beside it "
                f"({listing(inside)}). Give it as the source, or move it away."
            )


def _split_folders(root: Path) -> dict[str, Path]:
    """Where each split's class folders are. Without split folders, the root is all training."""
    names = _image_folders(root)
    splits = {name: split for name in names if (split := split_named(name))}
    others = [name for name in names if name not in splits]
    # Beside `car` and `bus`, folders of images named `train` or `test tube` are classes too.
    if not splits or (others and not any(_image_folders(root / name) for name in splits)):
        return {TRAIN: root}
    if others and len(set(splits.values())) == 1:
        raise UserError(
            f"In {root}, {next(iter(splits))!r} could be a split, or a class like {others[0]!r}. "
            "If it is a split, move the other folders away; if it is a class, rename it."
        )
    if TRAIN not in splits.values():
        raise UserError(f"{root} has {listing(list(splits))} but no train folder with images.")
    if others:
        say(f"Passed over folders that are not splits: {listing(others)}.")
    folders = {}
    for split in SPLITS:
        matching = [name for name in splits if splits[name] == split]
        if len(matching) > 1:
            raise UserError(f"{root} has several {split} folders: {listing(matching)}. Keep one.")
        for name in matching:
            doubled = _image_folders(root / name) == [name]  # Unzipping leaves train/train/.
            folders[split] = root / name / name if doubled else root / name
    return folders
