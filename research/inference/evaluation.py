"""A finished run on other labelled data, read with the run's own classes and preprocessing."""

import contextlib
import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from research.base import log
from research.base.config import from_dict
from research.base.errors import UserError, listing
from research.data import labels
from research.data.config import DataConfig
from research.data.dataset import load_dataset, with_test_split, within_limits
from research.data.decoding import decode_all
from research.data.manifest import TEST, VALIDATION, Manifest
from research.data.seen import was_seen
from research.data.sources import read_source
from research.data.split import Split
from research.data.stores import Originals
from research.inference.predictor import RunPredictor
from research.inference.robustness import check_corruptible, robustness
from research.runs.record import is_stepped
from research.runs.scores import with_and_without_leaks
from research.runs.seen import read_seen

# What says how labels were read, and so carries over to any source that has a use for it.
_INHERITED = ("file_column", "label_column", "data_dir", "target", "seed", "memory_gb", "test_from")
_FOR_THE_SAME_SOURCE = ("split_column", "train_split", "validation_split", "test_split")


def evaluate(
    predictor: RunPredictor,
    source: str,
    split: str = "auto",
    keys: Mapping[str, Any] = {},
    corrupted: bool = False,
) -> dict[str, Any]:
    """`keys` are `data.*` keys for reading the source. `corrupted` adds the `robustness` scores."""
    if corrupted:
        check_corruptible(predictor.preprocessor)
    learned = read_seen(predictor.folder)
    examples, config = _read(predictor, source, keys, learned[0].group_column)
    unseen_only = split == "auto" and TEST not in examples.splits
    split = "all" if unseen_only else TEST if split == "auto" else split
    if split in (VALIDATION, TEST) and split not in examples.splits:
        scored, originals = _as_the_run_cut(predictor, config.source, split, keys)
    else:
        scored, originals = _as_listed(predictor, examples, config, split, whole=unseen_only)
    seen = was_seen(learned, scored, predictor.preprocessor, originals)
    if unseen_only and seen.all():
        raise UserError(
            f"The run learned from all of {source}, or from copies or the same groups. Add "
            "--split=all to score it anyway. If this data only reuses the run's group IDs, add "
            "--config.data.group_column=off."
        )
    if seen.any():
        fate = "They are left out" if unseen_only else "The scores under `clean` leave them out"
        log.warning(
            f"The run learned or chose by {seen.sum():,} of these {len(seen):,} examples, or by "
            f"their copies or groups. {fate}."
        )
    kept = np.flatnonzero(~seen if unseen_only else np.ones(len(seen), bool))
    kept = kept[_limited(scored.labels[kept], config)]
    scored, seen = scored.take(kept), seen[kept]
    checked = map(
        predictor.preprocessor.check_values, scored.batches(predictor.preprocessor.at_once)
    )
    score = predictor.scorer(checked, scored.labels)
    scores, _ = with_and_without_leaks(score, scored.labels, scored.cluster_ids(), seen)
    for part in filter(None, (scores, scores.get("clean"))):
        for key in {"precision", "recall"} & {*part}:
            part[key] = dict(zip(predictor.class_names, part[key], strict=True))
    return scores | ({"robustness": robustness(predictor, scored)} if corrupted else {})


def _read(
    predictor: RunPredictor, source: str, keys: Mapping[str, Any], group_column: str
) -> tuple[Manifest, DataConfig]:
    """The source's labelled examples, read as the run read its own where that applies."""
    config, trained_on = DataConfig(source=source), predictor.config.data
    config.resolve()
    also = (*_FOR_THE_SAME_SOURCE, "split_rules") if config.source == trained_on.source else ()
    inherited = {*_INHERITED, *also, "near_copies"} - {*keys}
    from_dict(config, {**{key: trained_on[key] for key in inherited}, **keys})
    if not predictor.class_names:
        config.target = "number"
    examples = None
    if "group_column" not in keys and (column := trained_on.group_column or group_column):
        config.group_column = column
        with contextlib.suppress(UserError):  # This source may have no such column.
            examples = read_source(config, optional=inherited)
    if examples is None:
        config.group_column = keys.get("group_column")
        examples = read_source(config, optional=inherited)
    if predictor.class_names:
        keep_minus_one = "-1" in predictor.class_names
    else:
        keep_minus_one = labels.minus_one_is_a_label(examples, config)
    return with_test_split(labels.drop_unlabelled(examples, keep_minus_one), config), config


def _limited(labels: np.ndarray, config: DataConfig) -> np.ndarray:
    return within_limits(np.full(len(labels), TEST), labels, config)


def _as_listed(
    predictor: RunPredictor, examples: Manifest, config: DataConfig, split: str, whole: bool
) -> tuple[Split, Originals | None]:
    """Unless it is wanted `whole`, only what is within the limit is decoded."""
    examples = examples.take(np.flatnonzero((examples.splits == split) | (split == "all")))
    examples, targets = _with_the_runs_labels(examples, predictor)
    if not len(examples):
        raise UserError(f"{config.source} has no labelled {split} examples to score. See --split.")
    kept = np.arange(len(examples)) if whole else _limited(targets, config)
    examples = examples.take(kept)
    decoded = decode_all(examples, config, predictor.preprocessor, fit_range=False)
    decoded.check(examples, config.source)
    return Split.of(examples, decoded, targets[kept], config.near_copies), decoded.whole


def _as_the_run_cut(
    predictor: RunPredictor, source: str, split: str, keys: Mapping[str, Any]
) -> tuple[Split, Originals | None]:
    config, record = DataConfig(), predictor.record
    if split == VALIDATION and not (is_stepped(record) or VALIDATION in record["counts"]):
        raise UserError(
            "The run was fitted on its validation examples after they were scored, so they "
            "cannot be scored again. Their score is in its result.json."
        )
    reading = {key: value for key, value in keys.items() if key != "test_limit"}
    from_dict(config, {**predictor.config.data, **reading, "source": source})
    with contextlib.suppress(UserError):  # Other data may not take the run's keys.
        data = load_dataset(config, predictor.preprocessor, fit_range=False)
        cut = data.test if split == TEST else data.hold_out()[1]
        same = data.describe()["fingerprint"] == record["fingerprint"]
        if same and record["scored_on"][split] == [cut.identity()]:
            return cut, data.originals
    raise UserError(
        f"{source} has no {split} split, and is not the data that the run cut one from. "
        "See --split."
    )


def _with_the_runs_labels(
    examples: Manifest, predictor: RunPredictor
) -> tuple[Manifest, np.ndarray]:
    names, trained_on = predictor.class_names, predictor.config.data
    if examples.has_classes != bool(names):
        raise UserError(
            f"The run predicts {'classes' if names else 'numbers'}, and these labels are not."
        )
    if not names:
        return examples, examples.labels
    spelled = {labels.matching_form(name): name for name in names}
    own = {label: spelled.get(labels.matching_form(label), label) for label in set(examples.labels)}
    own |= {name: name for name in names}
    examples = dataclasses.replace(
        examples, labels=np.array([*map(own.get, examples.labels)], object)
    )
    if trained_on.classes is not None:
        chosen = {labels.clean(name) for name in trained_on.classes} | {*names}
        examples = examples.take(np.flatnonzero([label in chosen for label in examples.labels]))
    if trained_on.positive_class is not None and len(examples):
        if names[1] not in examples.labels:
            log.warning(f"No example is labelled {names[1]!r}, so all count as {names[0]!r}.")
        return examples, (examples.labels == names[1]).astype(np.int32)
    numbers = {name: number for number, name in enumerate(names)}
    if unknown := labels.in_order(set(examples.labels) - {*names}):
        raise UserError(
            f"The run does not know the classes {listing([repr(name) for name in unknown])}. "
            f"It knows {listing([repr(name) for name in names])}. Rename or remove them."
        )
    return examples, np.array([numbers[label] for label in examples.labels], np.int32)
