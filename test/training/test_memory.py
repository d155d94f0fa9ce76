import numpy as np

from ood_monitor.profile import Profile
from ood_monitor.signals.samples import Samples
from ood_monitor.training.data import envelope
from ood_monitor.training.data.splitting import split_runs


def simulate_run(sample_count):
    """Return a run whose position follows a sinusoidal command two samples late."""
    command = np.sin(np.arange(sample_count) / 20)[:, None]
    return Samples.from_arrays(np.arange(sample_count) / 50, np.roll(command, 2), command)


def test_blocks_are_views_and_exclude_short_segments():
    whole = simulate_run(20_000)
    with_gaps = whole.remove_rows(np.isin(np.arange(len(whole)), [5000, 5004]))
    blocks, _ = split_runs([with_gaps], 50)
    kept = Samples.concatenate(block.samples for block in blocks)
    assert kept.number.tolist() == [*range(5000), *range(5005, 20_000)]
    assert kept.number[kept.restart].tolist() == [0, 5005]
    assert sum(not np.shares_memory(block.samples.rows, with_gaps.rows) for block in blocks) <= 2


def test_ranges_cover_all_samples_when_long_data_is_subsampled(monkeypatch):
    monkeypatch.setattr(envelope, "MAX_VALUE_COUNT", 30_000)
    profile = Profile(rate=50, state={"position": {}}, command={"target": {}})
    runs = [simulate_run(10_000), simulate_run(10_000)]
    runs[0].state[3000] = 1.5
    measured = envelope.measure_envelope(profile, runs)
    assert measured.high.tolist() == [1.5]
    assert measured.command_channels[0].kind == "position"
