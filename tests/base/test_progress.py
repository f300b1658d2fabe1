import sys

from research.base import log, progress


def test_a_log_gets_plain_lines(capsys, monkeypatch):
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", -1)
    with progress.progress("Work", 2000) as advance:
        advance(1000)
        advance(1000)
    first, last = capsys.readouterr().err.splitlines()
    assert first == "Work: 1,000 of 2,000"
    assert last.startswith("Work: 2,000 in ")


def test_a_terminal_gets_a_bar(capsys, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    with progress.progress("Work", 2) as advance:
        advance(2)
    assert "━" in capsys.readouterr().err


def test_names_cannot_steer_the_terminal(capsys):
    log.info("é\x1b[2J\udcff")
    assert capsys.readouterr().err == "é\\x1b[2J\\udcff\n"
