"""The page and the terminal summary of a training run."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import Any

import numpy as np

from research.reports import curves, headline, overlays
from research.reports.confusion import confusion
from research.reports.page import render
from research.runs import arrays, metrics_file
from research.runs.folder import RunFolder
from research.runs.record import Record
from research.runs.scores import METRICS


def summary(folder: RunFolder) -> str:
    record, result = folder.require_record(), folder.read_result()

    validation = result["validation"]
    if "accuracy" in validation:
        validated = "{accuracy:.2%} ({correct:,} of {count:,})".format(**validation)
    else:
        validated = (
            f"{METRICS['rmse'].text(validation['rmse'])} (RMSE on {validation['count']:,} examples)"
        )
    tested = ["Test        not tested"]
    if "test" in result:
        tested = headline.as_lines(headline.of_the_test(result["test"]))
    model = f"{_model_name(record)}, {record['model']['parameters']:,} parameters"
    probe = f", probed after {result['probe']['layer']} blocks" if "probe" in result else ""
    lines = [f"Model       {model}, {_choice(result['chosen'])}{probe}", f"Validation  {validated}"]
    return "\n".join([*lines, *tested, f"Report      {folder.report_path}"])


def write_report(folder: RunFolder, result: Mapping[str, Any]) -> None:
    record, lines = folder.require_record(), metrics_file.read_metrics(folder)
    splits = [result[split] for split in ("train", "validation", "test") if split in result]
    page = render(
        "training.html",
        record=record,
        result=result,
        headlines=headline.of_the_test(result["test"]) if "test" in result else [],
        model=_model_name(record),
        choice=_choice(result["chosen"]),
        refitted=any(line["split"] == "refit" for line in lines),
        cost=folder.read_json("cost.json"),
        scores={
            score.title: [score.with_unit(scores[key]) for scores in splits]
            + _test_interval(result, key)
            for key, score in METRICS.items()
            if key in result["validation"]
        }
        | {"Examples": [f"{scores['count']:,}" for scores in splits]},
        probe=curves.by_layer(result["probe"]) if "probe" in result else None,
        curves=curves.learning_curves(lines, result["chosen"]["step"]),
        **_of_the_test(arrays.read_artifacts(folder), record) if "test" in result else {},
    )
    folder.write_text(folder.report_path.name, page)


def _test_interval(result: Mapping[str, Any], metric: str) -> list[str]:
    if "test" not in result:
        return []
    ends = result["test"].get("intervals", {}).get(metric)
    return [" to ".join(map(METRICS[metric].with_unit, ends or ()))]


def _of_the_test(artifacts: Mapping[str, np.ndarray], record: Record) -> dict[str, Any]:
    names, labels, predictions = (
        record["class_names"],
        artifacts["labels"],
        artifacts["predictions"],
    )
    return {
        "zero_share": artifacts["weights"][1] / max(artifacts["weights"][0], 1),
        "confusion": confusion(labels, predictions, names) if names else None,
        "reliability": curves.reliability(artifacts["calibration"]) if names else None,
        "scatter": None if names else curves.predicted_against_true(labels, predictions),
        "mistakes": list(_examples(artifacts, "worst", names)),
        "attended": list(_attended(artifacts, names)),
        "completed": [
            example | {"pictures": artifacts["completions"][number]}
            for number, example in enumerate(_examples(artifacts, "completed", names))
        ],
        "templates": list(_templates(artifacts, record)),
    }


def _model_name(record: Record) -> str:
    config = record["config"]
    if config["model"]["name"] == "pretrained" and not config["model"]["module"]:
        return ("Frozen " if config["freeze"] else "Tuned ") + PurePath(config["pretrained"]).name
    name = (config["model"]["module"] or config["model"]["name"]).partition("(")[0]
    return f"Frozen {name}" if config["freeze"] else name


def _choice(chosen: Mapping[str, Any]) -> str:
    if chosen.get("final"):
        return f"at its final step, {chosen['step']:,}"
    if "converged" not in chosen:
        return f"best on validation at step {chosen['step']:,}"
    state = "at its optimum" if chosen["converged"] else "short of its optimum"
    return f"{state} (objective {chosen['objective']:.6g})"


def _examples(
    artifacts: Mapping[str, np.ndarray], group: str, names: Sequence[str]
) -> Iterator[dict[str, Any]]:
    for number, row in enumerate(artifacts.get(group, ())):
        label, prediction = (
            names[artifacts[column][row]] if names else f"{artifacts[column][row]:.4g}"
            for column in ("labels", "predictions")
        )
        images = artifacts[f"{group}_images"]
        yield {
            "name": artifacts[f"{group}_names"][number],
            "image": images[number] if len(images) else None,
            "label": label,
            "prediction": prediction,
            "confidence": artifacts["confidences"][row] if names else None,
        }


def _attended(
    artifacts: Mapping[str, np.ndarray], names: Sequence[str]
) -> Iterator[dict[str, Any]]:
    for number, example in enumerate(_examples(artifacts, "attended", names)):
        shares, extent = artifacts["attention"][number], artifacts["attention_extent"]
        yield example | {"map": overlays.attention(example["image"], shares, extent)}


def _templates(artifacts: Mapping[str, np.ndarray], record: Record) -> Iterator[dict[str, Any]]:
    # A lone output speaks for the second of two classes, or for the number.
    names = record["class_names"][-record["model"]["outputs"] :] or ["the target"]
    for name, weights in zip(names, artifacts.get("templates", ()), strict=False):
        yield {"name": "Weights", "label": name, "image": overlays.template(weights)}
