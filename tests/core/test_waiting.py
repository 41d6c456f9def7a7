"""What a comparison gives before it ends. The clock is the test's own, and each call of the density moves it on."""

import numpy as np
import pytest

import bayesapprox as ba
from bayesapprox.comparison import judge, progress, sweep
from bayesapprox.core import waiting

METHODS, BETAS = ["map", "laplace"], [0.25, 1, 4]


class Clock:
    now, interrupt_at = 0.0, np.inf

    def time(self):
        return self.now

    monotonic = perf_counter = time

    def log_prob(self, W):
        self.now += 7e-4 * len(W)
        if self.now > self.interrupt_at:
            raise KeyboardInterrupt
        return (2 * W - np.exp(W)).sum(1)

    @property
    def density(self):
        return ba.LogDensity(self.log_prob, np.zeros(4), batched=True)

    def of_the_first_round(self):
        self.now = 0.0
        result, spent = ba.compare(self.density, METHODS, 1), self.now
        self.now = 0.0
        return result.table, spent


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    for module in judge, progress, sweep, waiting:
        monkeypatch.setattr(module, "time", clock)
    return clock


def test_max_seconds_returns_what_is_settled(clock):
    alone, spent = clock.of_the_first_round()
    density = clock.density
    table = ba.compare(density, METHODS, BETAS, max_seconds=1.2 * spent).table
    assert table.query("beta == 1").error.tolist() == alone.error.tolist()
    rest = table.query("beta != 1")
    assert set(rest.verdict) == {"unsure"}
    assert rest.note.str.contains("max_seconds ran out").all()
    assert clock.now < 1.3 * spent


def test_a_round_that_was_cut_short_is_not_kept(clock, tmp_path):
    density = ba.LogDensity(lambda W: -np.square(W).sum(1), np.zeros(2), batched=True)
    clock.time = iter(range(10**9)).__next__
    cut = ba.compare(density, METHODS, 1, max_seconds=3, checkpoint=tmp_path)
    assert set(cut.table.verdict) == {"unsure"}
    assert ba.compare(density, METHODS, 1, checkpoint=tmp_path).table.verdict.tolist() == ["off", "ok"]


def test_an_interrupt_carries_what_is_settled(clock):
    alone, spent = clock.of_the_first_round()
    density, clock.interrupt_at = clock.density, 1.2 * spent
    with pytest.raises(KeyboardInterrupt) as stop:
        ba.compare(density, METHODS, BETAS)
    table = stop.value.result.table
    assert table.query("beta == 1").verdict.tolist() == alone.verdict.tolist()
    assert table.query("beta == 4").note.str.contains("interrupted").all()


def test_progress_gives_the_rows_of_the_posteriors_own_beta_first(clock, capsys):
    ba.compare(clock.density, METHODS, BETAS)
    assert capsys.readouterr().err == ""  # nobody is watching
    ba.compare(clock.density, METHODS, BETAS, progress=True)
    rows = [line for line in capsys.readouterr().err.splitlines() if line.startswith("β")]
    assert len(rows) == 6
    assert rows[0].startswith("β = 1: map is off, at ")


def test_a_terminal_shows_progress_unless_it_is_refused(clock, capsys, monkeypatch):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    ba.compare(clock.density, METHODS, 1, progress=False)
    assert capsys.readouterr().err == ""
    ba.compare(clock.density, METHODS, 1)
    assert "laplace is off" in capsys.readouterr().err


def test_a_stopped_run_and_an_unresolved_event_are_saved_as_they_are(tmp_path):
    normal = ba.LogDensity(lambda W: -np.square(W).sum(1) / 2, np.zeros(4), names=list("abcd"), batched=True)
    results = {
        "stopped": ba.compare(normal, ["laplace"], 1, max_seconds=1e-9),
        "rare": ba.compare(normal, ["laplace"], 1, quantities={"never": lambda v: v["a"] > 9}),
    }
    for name, result in results.items():
        result.save(tmp_path / f"{name}.nc")
    stopped, rare = (ba.load(tmp_path / f"{name}.nc", model=normal) for name in results)
    assert stopped.round().stopped == "max_seconds"
    assert str(stopped) == str(results["stopped"])
    assert rare.round().cells[0].measured.ceiling == np.inf
