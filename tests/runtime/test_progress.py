import sys
from types import SimpleNamespace

from fisherkit.runtime import progress
from fisherkit.runtime.context import using
from fisherkit.runtime.executors import thread_map
from fisherkit.runtime.progress import notice_once, track


def count_to_four(_=None):
    with track("Encoding [red]", 4) as advance:
        for _ in range(4):
            advance()


def test_log_gets_occasional_lines_with_the_time_left(capsys, monkeypatch):
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=iter(range(0, 99, 6)).__next__))
    with using(progress=True):
        count_to_four()
    assert capsys.readouterr() == (
        "",
        "Encoding [red]: 2 of 4, 0:00:12 left\nEncoding [red]: 4 of 4, 0:00:00 left\n",
    )


def test_work_that_ends_before_its_first_line_gets_none(capsys, monkeypatch):
    clock = iter(range(0, 999, 60))
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=clock.__next__))
    with using(progress=True), track("Whitening", 1024) as advance:
        advance(1024)
    assert capsys.readouterr() == ("", "")


def test_silent_by_default_and_within_tasks(capsys, monkeypatch):
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", 0)
    count_to_four()
    with using(jobs=2, progress=True):
        list(thread_map(count_to_four, range(2)))
    assert capsys.readouterr() == ("", "")


def test_terminal_gets_nested_bars_and_results_stay_on_standard_output(capsys, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    with using(progress=True), track("Training", None):
        count_to_four()
        print("result")
    out, err = capsys.readouterr()
    assert out == "result\n"
    assert "Training" in err
    assert "Encoding [red]" in err


def test_notice_is_logged_once_a_run(caplog):
    for _ in range(2):
        with using(jobs=2), using():
            list(thread_map(notice_once, ["100% shrunk"] * 5))
    assert caplog.messages == ["100% shrunk"] * 2


def test_a_run_never_repeats_a_line(capsys, monkeypatch):
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", 0)
    with using(progress=True):
        for _ in range(2):
            with track("Training", None) as advance:
                advance(1)
                advance(0)
    assert capsys.readouterr().err == "Training: 1\n"
