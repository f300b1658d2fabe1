"""A folder for each class, with or without a folder for each split above them."""

from pathlib import Path

from research.base import log
from research.base.errors import UserError, listing
from research.data import labels
from research.data.config import DataConfig
from research.data.manifest import FOLDER, SPLITS, TRAIN, Manifest, split_named, splits_in_paths
from research.data.sources import files, label_files


def has_classes(root: Path) -> bool:
    """Whether two or more folders of images stand where classes would."""
    try:
        train = _split_folders(root)[TRAIN]
    except UserError:
        return False
    return len(_image_folders(train)) > 1


def read(root: Path, config: DataConfig) -> Manifest:
    if config.group_column not in (None, "off", "subfolder"):
        raise UserError("For class folders, data.group_column can only be `subfolder`.")
    if config.label_column not in (None, FOLDER):
        raise UserError(f"{root} has no table, so data.label_column does not apply. Unset it.")
    paths: list[str] = []
    classes: list[str] = []
    splits: list[str] = []
    groups: list[str] = []
    split_folders, everything = _split_folders(root), list(files.walk(root))
    for split, folder in split_folders.items():
        prefix = "".join(f"{part}/" for part in folder.relative_to(root).parts)
        _check_not_nested(folder)
        inside = (path for path in everything if path.startswith(prefix) and files.is_image(path))
        found = [path.removeprefix(prefix).partition("/") for path in inside]
        order = {name: i for i, name in enumerate(labels.in_order({top for top, _, _ in found}))}
        cleaned = {name: labels.clean(name) for name in order}
        for top, slash, rest in sorted(found, key=lambda parts: order[parts[0]]):
            paths.append(f"{prefix}{top}{slash}{rest}")
            classes.append(cleaned[top] if rest else "")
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
    _account_for_other_files(root, everything, paths, config)
    if len(split_folders) == 1 and config.split_column != "off":
        splits = splits_in_paths(paths, first_depth=1) or splits
    targets = labels.interpret(classes, config) if config.target == "number" else classes
    return Manifest.of(
        files.ImageFiles(str(root), paths),
        *(paths, targets, splits, groups),
        label_column=FOLDER,
        group_column="subfolder" if any(groups) else "",
    ).in_splits()


def count_labelled(root: Path) -> int:
    """How many images lie in class folders."""
    folders = _split_folders(root).values()
    return sum("/" in path and files.is_image(path) for f in folders for path in files.walk(f))


def _account_for_other_files(
    root: Path, everything: list[str], used: list[str], config: DataConfig
) -> None:
    """Each file that is not used is named, and one that holds labels or splits is refused."""
    taken = set(used)
    unused = [path for path in everything if path not in taken]
    others = [path for path in unused if not files.is_image(path)]
    asks = config.label_column != FOLDER and config.split_rules > 1
    if asks and (found := next(label_files.find(root, others, used), None)):
        raise UserError(
            f"{root / found} seems to hold labels or splits, in a form that cannot be read. Save "
            "it as a CSV file of image names and labels in the source's top folder, or set "
            "data.label_column=folder to ignore it and take the folder names for labels."
        )
    if strays := [path for path in unused if files.is_image(path)]:
        log.warning(f"Passed over images that are in no split folder: {listing(strays, 3)}.")
    if others:
        log.warning(f"Passed over files that are not named as images: {listing(others, 3)}.")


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
    folders = {}
    for split in SPLITS:
        matching = [name for name in splits if splits[name] == split]
        if len(matching) > 1:
            raise UserError(f"{root} has several {split} folders: {listing(matching)}. Keep one.")
        for name in matching:
            doubled = _image_folders(root / name) == [name]  # Unzipping leaves train/train/.
            folders[split] = root / name / name if doubled else root / name
    return folders
