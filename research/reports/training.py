"""The page and the terminal summary of a training run."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from research.reports import curves, overlays
from research.reports.confusion import confusion
from research.reports.page import render
from research.runs.folder import RunFolder
from research.runs.record import Record

_SCORES = {
    "accuracy": ("Accuracy", "{:.2%}"),
    "top5_accuracy": ("Top-5 accuracy", "{:.2%}"),
    "balanced_accuracy": ("Balanced accuracy", "{:.2%}"),
    "roc_auc": ("ROC-AUC", "{:.4f}"),
    "calibration_error": ("Calibration error", "{:.4f}"),
    "rmse": ("RMSE", "{:.4g}"),
    "r2": ("R²", "{:.4f}"),
    "loss": ("Loss", "{:.4f}"),
    "count": ("Examples", "{:,}"),
}


def summary(folder: RunFolder) -> str:
    record, result = folder.read_record(), folder.read_result()
    assert record is not None

    def headline(scores: Mapping[str, Any]) -> str:
        if "accuracy" in scores:
            return "{accuracy:.2%} ({correct:,} of {count:,})".format(**scores)
        rmse, r2, count = (_shown(scores, key) for key in ("rmse", "r2", "count"))
        return f"RMSE {rmse}, R2 {r2} ({count} examples)"

    model = f"{_model_name(record)}, {record['model']['parameters']:,} parameters"
    return (
        f"Model       {model}, {_choice(result['chosen'])}\n"
        f"Validation  {headline(result['validation'])}\n"
        f"Test        {headline(result['test'])}\n"
        f"Report      {folder.report_path}"
    )


def write_report(folder: RunFolder, result: Mapping[str, Any]) -> None:
    record, exhibits, lines = folder.read_record(), folder.read_exhibits(), folder.read_metrics()
    assert record is not None
    names, labels, predictions = record["class_names"], exhibits["labels"], exhibits["predictions"]
    splits = [result[split] for split in ("train", "validation", "test")]
    page = render(
        "training.html",
        record=record,
        result=result,
        model=_model_name(record),
        choice=_choice(result["chosen"]),
        refitted=any(line["split"] == "refit" for line in lines),
        cost=folder.read_cost(),
        zero_share=exhibits["weights"][1] / max(exhibits["weights"][0], 1),
        scores={
            title: [_shown(scores, key) for scores in splits]
            for key, (title, _) in _SCORES.items()
            if key in result["test"]
        },
        curves=curves.learning_curves(lines, result["chosen"]["step"]),
        confusion=confusion(labels, predictions, names) if names else None,
        reliability=curves.reliability(exhibits["calibration"]) if names else None,
        scatter=None if names else curves.predicted_against_true(labels, predictions),
        mistakes=list(_examples(exhibits, "worst", names)),
        attended=list(_attended(exhibits, names)),
        templates=list(_templates(exhibits, record)),
    )
    folder.write_report(page)


def _model_name(record: Record) -> str:
    return record["config"]["model"]["module"] or record["config"]["model"]["name"]


def _choice(chosen: Mapping[str, Any]) -> str:
    if "converged" not in chosen:
        return f"best on validation at step {chosen['step']:,}"
    state = "at its optimum" if chosen["converged"] else "short of its optimum"
    return f"{state} (objective {chosen['objective']:.6g})"


def _shown(scores: Mapping[str, Any], key: str) -> str:
    return "undefined" if scores[key] is None else _SCORES[key][1].format(scores[key])


def _examples(
    exhibits: Mapping[str, np.ndarray], group: str, names: Sequence[str]
) -> Iterator[dict[str, Any]]:
    for number, row in enumerate(exhibits.get(group, ())):
        label, prediction = (
            names[exhibits[column][row]] if names else f"{exhibits[column][row]:.4g}"
            for column in ("labels", "predictions")
        )
        images = exhibits[f"{group}_images"]
        yield {
            "name": exhibits[f"{group}_names"][number],
            "image": images[number] if len(images) else None,
            "label": label,
            "prediction": prediction,
            "confidence": exhibits["confidences"][row] if names else None,
        }


def _attended(exhibits: Mapping[str, np.ndarray], names: Sequence[str]) -> Iterator[dict[str, Any]]:
    for number, example in enumerate(_examples(exhibits, "attended", names)):
        shares, extent = exhibits["attention"][number], exhibits["attention_extent"]
        yield example | {"map": overlays.attention(example["image"], shares, extent)}


def _templates(exhibits: Mapping[str, np.ndarray], record: Record) -> Iterator[dict[str, Any]]:
    # A lone output speaks for the second of two classes, or for the number.
    names = record["class_names"][-record["model"]["outputs"] :] or ["the target"]
    for name, weights in zip(names, exhibits.get("templates", ()), strict=False):
        yield {"name": "Weights", "label": name, "image": overlays.template(weights)}
