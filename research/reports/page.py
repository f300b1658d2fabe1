"""Rendering a template to one self-contained page, with all text escaped."""

from pathlib import PurePath
from typing import Any

import jinja2

from research.reports.pictures import png_uri
from research.runs.record import Record, flatten


def render(template: str, record: Record, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("research.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(percent="{:.2%}".format, number="{:,}".format, png=png_uri)
    return environment.get_template(template).render(
        record=record,
        source=PurePath(record["config"].get("data", {}).get("source", "")).name,
        settings=[*flatten(record["config"]), *record["versions"].items()],
        **values,
    )
