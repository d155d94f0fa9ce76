import numpy as np
import pytest

from ood_monitor.profile import Profile
from ood_monitor.signals.samples import Samples
from ood_monitor.training.data.outliers import remove_outliers

PROFILE = Profile(rate=10, state={"x": {}}, command={"u": {}})
NOISE = np.random.default_rng(0).normal(size=1000)


def clean_run(state, command=NOISE):
    """Return a run of this state and command without its outliers, and the notes on them."""
    run = Samples.from_arrays(np.arange(1000) / 10, state[:, None], command[:, None])
    (kept,), notes = remove_outliers(PROFILE, [run], ["run"])
    return kept, notes


@pytest.mark.parametrize(("value", "count"), [(3.4e38, 1), (-9999, 3), (65535, 4), (-1e308, 400)])
@pytest.mark.parametrize("channel", ["x", "u"])
def test_an_error_code_is_removed_and_reported(value, count, channel):
    corrupted = NOISE.copy()
    corrupted[500 : 500 + count] = value
    kept, (note,) = clean_run(corrupted) if channel == "x" else clean_run(NOISE, corrupted)
    assert np.flatnonzero(kept.restart).tolist() == [0, 500]
    assert len(kept) == 1000 - count and np.abs(kept.rows[:, 4:]).max() < 5
    assert f"run: {channel} reads {value:.3g} at 50.0 s" in note


@pytest.mark.parametrize(
    "values",
    [NOISE**7, np.r_[np.zeros(900), np.full(100, 1500)], np.r_[np.zeros(999), 1], NOISE + 1e9],
)
def test_impacts_switches_and_large_offsets_are_kept(values):
    kept, notes = clean_run(values)
    assert (len(kept), notes) == (1000, [])


def test_a_glitch_is_removed_from_a_command_and_kept_in_the_state_to_be_learned():
    corrupted = np.where(np.arange(1000) == 500, 65535, NOISE)
    assert [len(clean_run(*pair)[0]) for pair in ((NOISE, corrupted), (corrupted, NOISE))] == [
        999,
        1000,
    ]
