from research.runs.folder import RunFolder
from tests.helpers import read_csv


def test_names_in_csv_stay_text(tmp_path):
    names = ['a,"b"\nc', "猫", "-1", "=1+1", "@home", "'=x", "\udcff"]
    RunFolder(tmp_path).write_predictions((name, name, name, 1.0) for name in names)
    written = [row["label"] for row in read_csv(tmp_path / "predictions.csv")]
    assert written == ['a,"b"\nc', "猫", "-1", "'=1+1", "'@home", "''=x", "\\udcff"]
