import html.parser
import shutil

import numpy as np
import pytest

from research.data.config import DataConfig
from research.experiments import jobs
from research.experiments.configs import Audit, KNNExperiment
from research.experiments.data_audit import audit
from research.reports.confusion import confusion
from research.reports.knn import write_report
from research.runs.folder import RunFolder
from research.runs.workdir import Workdir
from tests.helpers import write_tree

NAMES = ["<script>alert(1)", '" onload="x', "$a_b^$ & 猫 {{7*7}}"]


class Page(html.parser.HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = set(), [], []
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text.append(data)


def run_knn(source):
    return jobs.run(KNNExperiment(data=DataConfig(source=source), k=(1, 3)), Workdir("", "run"))


def run_audit(source):
    return audit.run(Audit(DataConfig(source=source)), Workdir("", "run"))


@pytest.mark.parametrize("run", [run_knn, run_audit])
def test_a_page_is_self_contained_and_keeps_names_as_text(run):
    write_tree("data", NAMES, count=8)
    page = Page(run("data").report_path)
    assert set(NAMES) <= set(page.text)
    assert not {"script", "link"} & page.tags
    assert "onload" not in dict(page.attributes)
    sources = [value for name, value in page.attributes if name in ("src", "href")]
    assert len(sources) > 10
    assert all(source.startswith("data:image/") for source in sources)


def test_a_moved_run_redraws_its_page_without_the_data(tmp_path):
    write_tree("data", "ab", count=8)
    text = Page(run_knn("data").report_path).text
    shutil.rmtree("data")
    moved = RunFolder(shutil.move(tmp_path / "run", tmp_path / "moved"))
    moved.report_path.unlink()
    write_report(moved, moved.read_result())
    assert Page(moved.report_path).text == text


def test_confusion_rows_are_true_classes():
    labels, predictions = np.array([0, 0, 0, 1]), np.array([0, 1, 1, 1])
    assert confusion(labels, predictions, "ab")["table"] == [[1, 2], [0, 1]]
    assert confusion(labels, predictions, [f"c{i}" for i in range(1000)])["worst"] == [
        ("c0", "c1", 2)
    ]
