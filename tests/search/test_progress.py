import io

from rich.console import Console

from reca_search.config.reading import read_study
from reca_search.search.progress import Progress


def shown(simulation, monkeypatch, terminal):
    monkeypatch.setattr("reca_search.search.progress.REDRAW_SECONDS", 0)
    screen = io.StringIO()
    console = Console(file=screen, force_terminal=terminal, width=80, _environ={"TERM": "xterm"})
    progress = Progress(read_study(simulation.file), console)
    simulation.advanced, simulation.ended = progress.advanced, progress.ended
    with progress.showing():
        before = screen.getvalue()
        simulation.run()
    return before, screen.getvalue()


def test_a_terminal_shows_the_start_and_then_each_running_epoch(simulation, monkeypatch):
    before, after = shown(simulation, monkeypatch, terminal=True)
    assert "Starting" in before
    rows = [line.split() for line in after.splitlines()]
    assert ["trial", "0", "(relu)", "2/6", "80.00%"] in rows
    assert "finals 7/8" in after


def test_a_pipe_gets_one_plain_line_for_each_run(simulation, monkeypatch):
    before, after = shown(simulation, monkeypatch, terminal=False)
    assert (before, len(after.splitlines()), "\x1b" in after) == ("", 12 + 8, False)
    assert after.startswith("trial 0 (relu) finished, 83.33% | trials 1/12")
