"""Pages as a real browser shows them."""

import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np

from research.data.sources import POINTS
from tests.helpers import HOSTILE, needs, write_blobs

CHROMIUM = "chromium-browser" if shutil.which("chromium-browser") else "chromium"
pytestmark = needs("chromium", found=shutil.which(CHROMIUM))

PROBE = """<script>
addEventListener("load", () => {
  const found = {
    broken: [...document.images].filter((image) => !image.naturalWidth).length,
    outside: [...document.querySelectorAll("[src], link")]
      .filter((e) => !e.src?.startsWith("data:")).length,
    ran: window.ran ?? false,
    text: document.body.innerText,
    wide: document.documentElement.scrollWidth > innerWidth,
    answer: (() => { ACTIONS })(),
  };
  document.body.textContent = JSON.stringify(found);
});
</script>"""


def look_at(page, actions=""):
    probed = Path("probed.html").absolute()
    probed.write_text(
        Path(page).read_text().replace("</head>", PROBE.replace("ACTIONS", actions) + "</head>")
    )
    flags = [
        "--headless",
        "--disable-gpu",
        "--window-size=1100,800",
        "--user-data-dir=profile",
    ]
    if hasattr(os, "geteuid") and os.geteuid() == 0:  # Chromium's sandbox refuses root.
        flags.append("--no-sandbox")
    offline = [
        "--disable-quic",
        "--disable-sync",
        "--no-first-run",
        "--host-resolver-rules=MAP * ~NOTFOUND",
        "--disable-background-networking",
        "--disable-component-update",
    ]
    done = subprocess.run(
        [CHROMIUM, *flags, *offline, "--dump-dom", probed.as_uri()],
        capture_output=True,
        text=True,
        check=True,
    )
    found = json.loads(html.unescape(re.search("<body>(.*)</body>", done.stdout, re.DOTALL)[1]))
    assert (found["broken"], found["outside"], found["ran"], found["wide"]) == (0, 0, False, False)
    return found


def test_the_reader_switches_k_metric_and_vote_and_class_names_stay_text(command):
    np.savez("points.npz", **dict(np.load(POINTS)) | {"class_names": HOSTILE[:3]})
    flags = ["--config.data.source=points.npz", "--sweep=k=1,15", "--sweep=metric=l2,l1"]
    assert command("--config=studies/knn_boundaries", *flags, "--workdir=study")[0] == 0
    found = look_at(
        "study/report.html",
        """const shown = () => [...document.querySelectorAll(".layers [data-view]")]
             .filter((image) => image.offsetWidth).map((image) => image.alt);
           const pick = (text) => [...document.querySelectorAll("label")]
             .find((label) => label.innerText.trim() === text).click();
           return [shown(), ...["15", "l1", "weighted"].map((text) => (pick(text), shown()))];""",
    )
    assert found["answer"] == [
        ["k=1, metric=l2, vote=majority"],
        ["k=15, metric=l2, vote=majority"],
        ["k=15, metric=l1, vote=majority"],
        ["k=15, metric=l1, vote=weighted"],
    ]
    assert all(name in found["text"] for name in HOSTILE[:3])


def test_a_training_page_shows_its_pictures_and_keeps_class_names_as_text(command):
    np.savez("blobs.npz", **write_blobs(shape=(4, 4, 3), classes=len(HOSTILE)), class_names=HOSTILE)
    assert command("--config=logistic", "--config.data.source=blobs.npz", "--workdir=run")[0] == 0
    text = look_at("run/report.html")["text"]
    assert all(name in text for name in HOSTILE)
