"""The page and the terminal summary of a k-NN run."""

import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from research.reports import headline
from research.reports.confusion import confusion
from research.reports.figures import accuracy_against_k
from research.reports.page import render
from research.runs import arrays, metrics_file
from research.runs.folder import RunFolder

_METHODS = {"folds": "cross-validation", "split": "a validation split", "loo": "leave-one-out"}


def summary(folder: RunFolder) -> str:
    result = folder.read_result()
    validation, test = result["validation"], result.get("test")
    lines = ["k-NN        k={k}, metric={metric}, vote={vote}".format(**result["chosen"])]
    if validation:
        lines.append(
            f"Validation  {validation['accuracy']:.2%} by {_METHODS[validation['method']]}"
        )
    if test:
        lines += headline.as_lines(headline.of_the_test(test))
    return "\n".join([*lines, f"Report      {folder.report_path}"])


def write_report(folder: RunFolder, result: Mapping[str, Any]) -> None:
    record, tested = folder.require_record(), {}
    if "test" in result:
        artifacts, names = arrays.read_artifacts(folder), record["class_names"]
        tested = {
            "confusion": confusion(artifacts["labels"], artifacts["predictions"], names),
            "examples": list(_examples(artifacts, names)),
        }
    scores = [line for line in metrics_file.read_metrics(folder) if line["split"] == "validation"]
    for score in scores:
        folds = score["fold_accuracies"]
        score["spread"] = statistics.stdev(folds) if len(folds) > 1 else None
    page = render(
        "knn.html",
        record=record,
        result=result,
        headlines=headline.of_the_test(result["test"]) if "test" in result else [],
        method=_METHODS.get(result["validation"].get("method")),
        scores=scores,
        curve=accuracy_against_k(scores, result["chosen"]) if scores else None,
        **tested,
    )
    folder.write_text(folder.report_path.name, page)


def _examples(
    artifacts: Mapping[str, np.ndarray], names: Sequence[str]
) -> Iterator[dict[str, Any]]:
    def card(prefix: str, number: int, label: int) -> dict[str, Any]:
        images = artifacts[f"{prefix}images"]
        image = images[number] if len(images) else None
        return {"name": artifacts[f"{prefix}names"][number], "label": names[label], "image": image}

    distances = artifacts["neighbor_distances"]
    for number, row in enumerate(artifacts["shown"]):
        places = range(number * distances.shape[1], (number + 1) * distances.shape[1])
        neighbors = [
            card("neighbor_", place, artifacts["neighbor_labels"][place])
            | {"distance": f"{distance:,.0f}" if distance >= 1000 else f"{distance:.4g}"}
            for place, distance in zip(places, distances[number], strict=True)
        ]
        prediction = names[artifacts["predictions"][row]]
        yield card("", number, artifacts["labels"][row]) | {
            "prediction": prediction,
            "neighbors": neighbors,
        }
