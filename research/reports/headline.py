"""A single run's main scores with their intervals, for the terminal and the top of its page."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from research.base.intervals import CONFIDENCE
from research.runs.scores import METRICS


class Headline(NamedTuple):
    label: str  # On the terminal.
    value: str
    caption: str  # On the page: what the value is.
    detail: str
    interval: str = ""
    is_alarm: bool = False


def of_the_test(test: Mapping[str, Any]) -> list[Headline]:
    found = list(_headlines(test, "Test", "test"))
    if leaked := test.get("leaked"):
        why = f"{leaked:,} test examples have a copy or a group member in the training data"
        found.append(
            Headline(
                "Leak",
                f"{leaked / test['count']:.0%}",
                "of the test has leaked",
                why,
                is_alarm=True,
            )
        )
    if test.get("clean"):
        found += _headlines(test["clean"], "Clean test", "clean test")
    return found


def as_lines(headlines: list[Headline]) -> list[str]:
    lines = ((f"{h.label:12}{h.value} ({h.detail})", h.interval) for h in headlines)
    return [", ".join(filter(None, parts)) for parts in lines]


def _headlines(scores: Mapping[str, Any], label: str, split: str) -> Iterator[Headline]:
    def headline(label: str, metric: str, detail: str) -> Headline:
        score, ends = METRICS[metric], scores.get("intervals", {}).get(metric)
        interval = (
            f"{CONFIDENCE:.0%} interval {' to '.join(map(score.with_unit, ends))}" if ends else ""
        )
        caption = score.heading(split).removesuffix(" (%)").replace("r²", "R²")
        return Headline(label, score.with_unit(scores[metric]), caption, detail, interval)

    if "accuracy" not in scores:
        yield headline(label, "rmse", f"RMSE on {scores['count']:,} examples")
        yield headline("", "r2", "R²")
        return
    yield headline(label, "accuracy", "{correct:,} of {count:,}".format(**scores))
    if scores.get("imbalanced"):
        rate = f"the majority class is {scores['majority_rate']:.2%} of the examples"
        yield headline("  Balanced", "balanced_accuracy", rate)
