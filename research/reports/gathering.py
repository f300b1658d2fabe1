"""From a study's folder, or any run folders, to a comparison."""

import collections
import dataclasses
import json
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any, NamedTuple

from research.base.errors import UserError, check_choice, listing
from research.reports.comparison import Comparison, Run, Variant
from research.runs import study_files
from research.runs.folder import RunFolder
from research.runs.record import is_stepped, resolved_config
from research.runs.scores import label_of

_SEEDS_AND_PLACES = ("seed", "data.seed", "data.source")


class _Found(NamedTuple):
    run: Run
    shows_test: bool = True
    name: str | None = None  # Of its study and its variant there.


def read_study(
    folder: RunFolder,
    metric: str | None = None,
    baseline: str | None = None,
    any_code: bool = False,
) -> Comparison:
    study = study_files.read_members(folder)
    variants: dict[str, Variant] = {}
    if not study:
        raise UserError(f"{folder.path} has not begun. Repeat its command.")
    for member in study["members"]:
        columns = member["columns"]
        variant = variants.setdefault(label_of(columns), Variant(columns, [], study["final"]))
        place = RunFolder(folder.members_path / member["folder"])
        variant.dataset = study.get("datasets", {}).get(member["folder"], "")
        variant.runs.append(Run(place, member["seed"], member["data_seed"]))
    found = list(variants.values())
    if "datasets" not in study and all(run.record for v in found for run in v.runs):
        _mark_datasets(found)
    _check_precision(found, folder)
    remarks = _check_code(found, folder, any_code) + study.get("remarks", [])
    chosen = variants.get(study["chosen"])
    winners = dataclasses.replace(_compare("", found, study["metric"], None), chosen=chosen).winners
    for winner in winners:
        winner.shows_test = True
    if winners and not study["final"] and len(found) > len(winners):
        role, labels = "chosen variant" if chosen else "winner", [w.label for w in winners]
        which = f"{role}, {labels[0]}," if len(labels) == 1 else f"{role} on each data set"
        remarks.append(f"Only the {which} is tested. --final tests them all.")
    comparison = _compare(
        study["name"], found, metric or study["metric"], baseline or study["baseline"]
    )
    comparison.chosen, comparison.lesson, comparison.remarks = chosen, study["lesson"], remarks
    return comparison


def read_folders(
    folders: Sequence[RunFolder], metric: str | None, baseline: str | None, any_code: bool
) -> Comparison:
    """Runs that differ only in their seeds are one variant, if their data and code are the same."""
    groups: dict[str, list[_Found]] = collections.defaultdict(list)
    everything = (found for folder in folders for found in _runs_in(folder, any_code))
    for found in {found.run.folder.path.resolve(): found for found in everything}.values():
        key = json.dumps([_keys(found.run), None if any_code else found.run.record["code"]])
        while not all(_is_repeat_of(found, other) for other in groups[key]):
            key += "+"
        groups[key].append(found)
    variants = [
        Variant(columns, [found.run for found in group], all(found.shows_test for found in group))
        for columns, group in zip(_columns(list(groups.values())), groups.values(), strict=True)
    ]
    _mark_datasets(variants)
    if len({variant.dataset for variant in variants}) > 1:
        for variant in variants:
            variant.columns = {
                "data": PurePath(variant.config["data"]["source"]).name
            } | variant.columns
    comparison = _compare("Comparison", variants, metric, baseline)
    if _mixed_code(variants):
        pooled = "are pooled" if any_code else "are never pooled"
        comparison.remarks.append(
            f"These runs were computed by different code, and {pooled} across it."
        )
    return comparison


def _mark_datasets(variants: list[Variant]) -> None:
    """Format 1 recorded no identity for its data, and then the source and its classes stand in."""
    records = [variant.runs[0].record for variant in variants]
    known = all("dataset" in record for record in records)
    for variant, record in zip(variants, records, strict=True):
        described = record["config"]["data"]["source"], record["class_names"]
        variant.dataset = record["dataset"] if known else str(described)


def _runs_in(folder: RunFolder, any_code: bool) -> list[_Found]:
    record = folder.require_record()
    if record["experiment"] == "study":
        variants = read_study(folder, any_code=any_code).variants
        if any(not run.record for variant in variants for run in variant.runs):
            raise UserError(f"{folder.path} has runs that have not begun. Finish it first.")
        return [
            _Found(run, v.shows_test, f"{folder.path.name}: {v.label}")
            for v in variants
            for run in v.runs
        ]
    if record["experiment"] not in ("knn", "train"):
        raise UserError(
            f"{folder.path} is a run of {record['experiment']}, with no score to compare."
        )
    config = record["config"]
    seed = config["seed"] if is_stepped(record) else None
    return [_Found(Run(folder, seed, config["data"]["seed"]))]


def _keys(run: Run) -> dict[str, str]:
    keys = {
        key: value
        for key, value in resolved_config(run.record).items()
        if key not in _SEEDS_AND_PLACES
    }
    # Two functions may have one name, and then only their variants tell them apart.
    has_code = {keys.get("model.module"), keys.get("loss_function")} - {None, "None"}
    variant = {"variant": run.record["member"]} if has_code and run.record.get("member") else {}
    return {"method": run.record["experiment"]} | keys | variant


def _is_repeat_of(found: _Found, other: _Found) -> bool:
    """The same seeds again are no new evidence, and other data is another experiment."""
    a, b = found.run, other.run
    if (a.seed, a.data_seed) == (b.seed, b.data_seed):
        return False
    if found.name and (found.name, a.folder.path.parent) == (other.name, b.folder.path.parent):
        return True
    same = "fingerprint" if a.data_seed == b.data_seed else "content"
    return a.record[same] == b.record[same]


def _columns(groups: list[list[_Found]]) -> list[dict[str, str]]:
    """The keys in which groups differ; or else their folders, if those are too many or too few."""
    keys = [_keys(group[0].run) for group in groups]
    differing = [
        key
        for key in {k: None for own in keys for k in own}
        if len({own.get(key) for own in keys}) > 1
    ]
    columns = [{key: own[key] for key in differing if key in own} for own in keys]
    if 0 < len(differing) <= 3 and len(set(map(label_of, columns))) == len(groups):
        return columns
    names = [
        group[0].name
        or group[0].run.folder.path.name + (f" and {len(group) - 1} more" if group[1:] else "")
        for group in groups
    ]
    return [
        {"run": name if names.count(name) == 1 else str(group[0].run.folder.path)}
        for name, group in zip(names, groups, strict=True)
    ]


def _compare(
    title: str, variants: list[Variant], metric: str | None, baseline: str | None
) -> Comparison:
    records = [run.record for variant in variants for run in variant.runs if run.record]
    check_comparable(records, metric)
    by_label = {variant.label: variant for variant in variants}
    if baseline is not None:
        check_choice("baseline", baseline, list(by_label))
    reference = variants[0] if baseline is None else by_label[baseline]
    return Comparison(title, variants, metric or _usual_metric(records), reference)


def check_comparable(records: list[dict[str, Any]], metric: str | None) -> None:
    if len({bool(record["class_names"]) for record in records}) > 1:
        raise UserError("Some runs have classes and others numbers, so they cannot be compared.")

    def loss(record: dict[str, Any]) -> str:
        config, usual = record["config"], "cross_entropy" if record["class_names"] else "squared"
        return config.get("loss_function") or config.get("loss", "auto").replace("auto", usual)

    if metric == "loss" and len(losses := sorted(set(map(loss, records)))) > 1:
        raise UserError(f"The losses {listing(losses)} cannot be compared. Choose another metric.")
    if metric == "pixel_loss" and len({_alphabet(record) for record in records}) > 1:
        raise UserError(
            "These pixel losses have different palettes or training data. Choose another metric."
        )


def _alphabet(record: dict[str, Any]) -> str:
    """A palette is fitted to the normalised training split."""
    model = record.get("model", {}).get("architecture", {})
    sizes = model.get("colours"), model.get("patch_size")
    return json.dumps(
        [sizes, record["preprocessing"], record["fingerprint"], record["config"]["data"]["seed"]]
    )


def _usual_metric(records: list[dict[str, Any]]) -> str:
    if any(not record["class_names"] for record in records):
        return "rmse"
    balanced = {record["config"].get("best_by") for record in records} == {"balanced_accuracy"}
    return "balanced_accuracy" if balanced else "accuracy"


def _check_precision(variants: list[Variant], folder: RunFolder) -> None:
    for variant in variants:
        if len({run.record.get("precision") for run in variant.runs} - {None}) > 1:
            raise UserError(
                f"In {folder.path}, {variant.label} has runs in both bfloat16 and float32, which "
                "cannot be pooled. Set precision, and start again with --fresh."
            )


def _check_code(variants: list[Variant], folder: RunFolder, any_code: bool) -> list[str]:
    if not (files := _mixed_code(variants)):
        return []
    if any_code:
        return [f"These runs were computed by different code ({listing(files, 3)})."]
    raise UserError(
        f"The runs in {folder.path} were computed by different code ({listing(files, 3)}). "
        "Start again with --fresh, or add --any_code to pool them."
    )


def _mixed_code(variants: list[Variant]) -> list[str]:
    """The files that two runs both used, in different versions."""
    versions = collections.defaultdict(set)
    for run in (run for variant in variants for run in variant.runs):
        for name, digest in run.record.get("code", {}).items():
            versions[name].add(digest)
    return [name for name, digests in versions.items() if len(digests) > 1]
