import os
import shutil
from pathlib import Path

import numpy as np

from research.runs.checkpoints import Checkpoints


def saved_at(*steps):
    kept = Checkpoints(Path("checkpoints"))
    for step in steps:
        kept.save(
            step, {"w": np.random.default_rng(step).normal(size=999), "none": {}}, {"at": step}
        )
    return kept


def test_the_last_two_are_kept_in_order_of_step():
    kept = saved_at(0, 9, 10, 100)
    assert (kept.steps(), kept.latest()[1]) == ([10, 100], {"at": 100})


def test_damage_to_any_file_never_gives_other_values():
    saved_at(10, 20)
    Path("checkpoints").rename("whole")
    resumed = set()
    for file in (path for path in Path("whole/20").rglob("*") if path.is_file()):
        for flip in (False, True):
            shutil.rmtree("checkpoints", ignore_errors=True)
            shutil.copytree("whole", "checkpoints")
            target, content = (
                Path("checkpoints", file.relative_to("whole")),
                bytearray(file.read_bytes()),
            )
            content[len(content) // 2] ^= 1
            if flip:
                target.write_bytes(content)
            else:
                os.truncate(target, len(content) // 2)
            arrays, notes = Checkpoints(Path("checkpoints")).latest()
            assert np.array_equal(arrays["w"], np.random.default_rng(notes["at"]).normal(size=999))
            resumed.add(notes["at"])
    assert 10 in resumed
