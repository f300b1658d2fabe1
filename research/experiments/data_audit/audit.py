"""The audit: what is in a source, and what is wrong with it."""

import collections
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from research.base import devices, log
from research.base.errors import UserError
from research.base.progress import progress
from research.data import images, labels
from research.data.dataset import apply_limits, list_examples
from research.data.decoding import Decoded, decode_all
from research.data.manifest import SPLITS, Manifest
from research.data.seen import is_familiar
from research.data.split import Split
from research.experiments.configs import Audit
from research.experiments.data_audit import findings
from research.knn.distances import Metric
from research.knn.index import Index, Neighbors
from research.knn.selection import without_self
from research.knn.votes import TEMPERATURE, predict_classes
from research.reports.audit import write_report
from research.reports.pictures import thumbnails
from research.runs import arrays
from research.runs.folder import RunFolder
from research.runs.record import make_record
from research.runs.workdir import Workdir

_CODE = [__name__]
# The page pictures this many findings of a kind, this many classes, and this many images of each.
_SHOWN_FINDINGS, _SHOWN_CLASSES, _SHOWN_IMAGES = 24, 100, 8


class Finding(NamedTuple):
    kind: str
    rows: Sequence[int]  # The examples at fault.
    detail: str = ""
    beside: Sequence[int] = ()  # Examples to show as the evidence.


def run(config: Audit, destination: Workdir) -> RunFolder:
    destination.check()
    config.resolve()
    devices.cache_compilations()
    pretrained_source = None
    if config.features:
        from research.experiments.pretrained_source import PretrainedSource  # Slow to import.

        pretrained_source = PretrainedSource(
            config.features, config.data, config.features_precision
        )
    examples = apply_limits(list_examples(config.data), config.data)
    class_names, targets = labels.number_classes(examples)
    decoded = decode_all(examples, config.data)
    everything = Split.of(examples, decoded, targets, near_copies=False)
    data = {
        "class_names": list(class_names),
        "preprocessing": {"shape": list(decoded.store.shape)},
        "fingerprint": {s: everything.take(examples.splits == s).fingerprint() for s in SPLITS},
    }
    if pretrained_source:
        _check_can_judge(pretrained_source.model, everything, decoded)
    record = make_record(
        "audit",
        config,
        data,
        _CODE,
        pretrained_hashes=pretrained_source.code if pretrained_source else {},
    )
    # Mending the data and auditing again is the normal thing to do, so that starts a new folder.
    with dataclasses.replace(destination, make_way=True).claim(record) as folder:
        if folder.finished:
            return folder
        log.info(devices.describe(devices.local_mesh(), config.with_features("exact distances")))
        readable = np.setdiff1d(everything.rows, list(decoded.errors))
        features = None
        if pretrained_source and pretrained_source.extractor:
            viewed = decode_all(examples, config.data, pretrained_source.model.preprocessor)
            features = pretrained_source.extractor.of(
                Split.of(examples, viewed, targets, False).take(readable)
            )
        by_neighbors, agreement = _by_neighbors(
            everything.take(readable), examples, class_names, features
        )
        found = [
            *(Finding("unreadable", [row], why) for row, why in decoded.errors.items()),
            *_exact_copies(examples, decoded, readable),
            *_divided_groups(examples),
            *by_neighbors,
        ]
        result = {
            **_census(examples, decoded, class_names),
            "warning": labels.untrained_classes(examples),
            "findings": collections.Counter(finding.kind for finding in found),
            "neighbor_agreement": agreement,
        }
        header = ("kind", "finding", "example", "split", "label", "detail")
        rows = (
            (finding.kind, number, *_describe(examples, row), finding.detail)
            for number, finding in enumerate(found, 1)
            for row in finding.rows
        )
        folder.write_csv("findings.csv", header, rows)
        arrays.write_artifacts(folder, _artifacts(examples, everything, readable, found))
        write_report(folder, result)
        folder.write_result(result)
    return folder


def _check_can_judge(model: Any, examples: Split, decoded: Decoded) -> None:
    if examples.labels.dtype.kind == "f":
        raise UserError(
            "The audit uses features only to check class labels, but these labels are regression "
            "targets. Unset features."
        )
    readable = examples.take(np.setdiff1d(examples.rows, list(decoded.errors)))
    if is_familiar(model.seen, readable, decoded.preprocessor, decoded.whole):
        log.warning(f"{model.name} has learned these labels, so it will doubt few of them.")


def _describe(examples: Manifest, row: int) -> tuple[str, str, str]:
    return examples.names[row], examples.splits[row], str(examples.labels[row])


def _census(examples: Manifest, decoded: Decoded, class_names: Sequence[str]) -> dict[str, Any]:
    counts = collections.Counter(zip(examples.splits, examples.labels, strict=True))
    splits = [split for split in SPLITS if split in examples.splits]
    originals = [original for original in decoded.originals if original.mode]
    return {
        "splits": {split: int(np.count_nonzero(examples.splits == split)) for split in splits},
        "classes": {name: [counts[split, name] for split in splits] for name in class_names},
        "sizes": dict(
            collections.Counter(f"{o.width} x {o.height}" for o in originals).most_common()
        ),
        "modes": dict(collections.Counter(original.mode for original in originals).most_common()),
    }


def _copies(examples: Manifest, rows: Sequence[int], prefix: str = "") -> Finding:
    kind = "leak" if len({*examples.splits[rows]}) > 1 else "duplicate"
    return Finding(
        prefix + kind, rows, "labels differ" if len({*examples.labels[rows]}) > 1 else ""
    )


def _exact_copies(examples: Manifest, decoded: Decoded, readable: np.ndarray) -> list[Finding]:
    sets = findings.equal_sets(decoded.digests[readable].tolist())
    found = [_copies(examples, readable[rows].tolist()) for rows in sets]
    return sorted(found, key=lambda finding: not finding.detail)


def _divided_groups(examples: Manifest) -> Iterator[Finding]:
    for rows in findings.equal_sets(examples.groups):
        one_of_each = {examples.splits[row]: row for row in rows}
        if (group := examples.groups[rows[0]]) and len(one_of_each) > 1:
            yield Finding("group-leak", list(one_of_each.values()), f"group {group}")


def _by_neighbors(
    readable: Split, examples: Manifest, class_names: Sequence[str], features: np.ndarray | None
) -> tuple[list[Finding], float | None]:
    """Near-duplicates and doubtful labels, and how often neighbours agree with a label.

    Labels are judged by `features`, if there are any. Copies are always found by their pixels.
    """
    _, firsts, twin = np.unique(readable.digests, return_index=True, return_inverse=True)
    distinct = readable.take(np.sort(firsts))
    if len(distinct) < 3:
        return [], None
    vectors = _small_copies(distinct)
    found = _neighbors(vectors, "l2")

    contrasts = np.zeros(len(distinct))
    if vectors.ndim == 4:
        contrasts = (
            np.array([vector.std(dtype=float) for vector in vectors]) * vectors[0].size ** 0.5
        )
    pairs = findings.near_duplicates(found, contrasts)
    result = [_copies(examples, distinct.rows[list(pair)].tolist(), "near-") for pair in pairs]
    if not class_names:
        return result, None

    if features is not None:
        found = _neighbors(features[np.sort(firsts)], "cosine")
    voters = distinct.labels[found.indices]
    votes, shares = predict_classes(
        found.distances, voters, len(class_names), "majority", TEMPERATURE
    )
    place = np.argsort(np.argsort(firsts))[twin]  # Each example's copy among the distinct ones.
    for row in findings.doubtful_labels(readable.labels, votes[place], shares[place]):
        own = int(place[row])
        agreeing = round(shares[own] * voters.shape[1])
        detail = f"{agreeing} of {voters.shape[1]} neighbours are {class_names[int(votes[own])]}"
        beside = distinct.rows[found.indices[own, :3]].tolist()
        result.append(Finding("label", [readable.rows[row]], detail, beside))
    return result, float(np.mean(votes[place] == readable.labels))


def _neighbors(vectors: np.ndarray, metric: Metric) -> Neighbors:
    with progress(f"Comparing examples by {metric}", len(vectors)) as advance:
        depth = min(findings.NEIGHBORS + 1, len(vectors))
        return without_self(Index(vectors, metric, reuse=False).search(vectors, depth, advance))


def _small_copies(split: Split) -> np.ndarray:
    """Images at up to 32 pixels, where recompression and resizing leave little trace."""
    shape, side = split.store.shape, 32 if len(split) <= 200_000 else 16
    if len(shape) == 1 or max(shape[:2]) <= side:
        return split.load()
    scale = side / max(shape[:2])
    small = images.Shape(max(1, round(shape[0] * scale)), max(1, round(shape[1] * scale)), shape[2])
    return np.stack(
        [images.resize_array(image, small) for batch in split.batches(64) for image in batch]
    )


def _artifacts(
    examples: Manifest, everything: Split, readable: np.ndarray, found: Sequence[Finding]
) -> dict[str, Any]:
    """The findings that the page pictures, and a random few examples of each class."""
    shuffled = np.random.default_rng(0).permutation(readable)
    classes = everything.labels[shuffled] if examples.has_classes else np.zeros(len(shuffled))
    shown = [Finding("class", shuffled[classes == c]) for c in np.unique(classes)[:_SHOWN_CLASSES]]
    for kind in dict.fromkeys(finding.kind for finding in found):
        shown += [finding for finding in found if finding.kind == kind][:_SHOWN_FINDINGS]
    strips = [[*finding.rows, *finding.beside][:_SHOWN_IMAGES] for finding in shown]
    rows = np.array([row for strip in strips for row in strip], int)
    pictured = np.isin(rows, readable)
    return {
        "kinds": [finding.kind for finding in shown],
        "details": [finding.detail for finding in shown],
        "lengths": [len(strip) for strip in strips],
        "examples": [_describe(examples, row) for row in rows],
        "pictured": pictured,
        "images": thumbnails(everything.take(rows[pictured]).batches(1)),
    }
