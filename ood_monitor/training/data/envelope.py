"""Measures the recorded ranges and steps that the gate's plain rules rest on."""

import math
from collections.abc import Sequence

import numpy as np

from ood_monitor.drafting.command_identification import identify_command_channels
from ood_monitor.model.envelope import PEAK_QUANTILE, Envelope
from ood_monitor.profile import Profile
from ood_monitor.signals.angles import wrap_differences
from ood_monitor.signals.samples import Samples
from ood_monitor.training.data.splitting import mark_restart

# Bounds the memory of the copy that command identification gets. Longer data is subsampled, in
# blocks that are long enough to show how the robot responds to a command.
MAX_VALUE_COUNT = 30_000_000
SUBSAMPLE_BLOCK_SAMPLES = 2000


def measure_envelope(profile: Profile, runs: Sequence[Samples]) -> Envelope:
    """Return each state channel's range, `max_step` and `noise`, and each command's model.

    `max_step` is the largest difference of consecutive samples, and `noise` the PEAK_QUANTILE of
    the absolute second differences.
    """
    time = np.concatenate([run.time for run in runs])
    restart = np.concatenate([run.restart for run in runs])
    is_consecutive = np.abs(np.diff(time) * profile.rate - 1) < 1
    is_consecutive[np.cumsum([len(run) for run in runs])[:-1] - 1] = False
    # Before the first command each sample is a restart, although its state is continuous.
    is_consecutive &= ~restart[1:] | restart[:-1]
    measurements = []
    for index, channel in enumerate(profile.state.values()):
        values = np.concatenate([run.state[:, index] for run in runs])
        unsigned = np.abs(values) if channel.kind == "quaternion" else values
        steps = wrap_differences(np.diff(unsigned), channel.period)[is_consecutive]
        step_changes = np.abs(np.diff(steps))
        jitter = np.quantile(step_changes, PEAK_QUANTILE) if len(step_changes) else 0.0
        measurements.append((values.min(), values.max(), np.abs(steps).max(initial=0), jitter))
    low, high, step, jitter = np.array(measurements).T.copy()
    commands = identify_command_channels(profile, _subsample_runs(runs))
    return Envelope(low=low, high=high, max_step=step, noise=jitter, command_channels=commands)


def _subsample_runs(runs: Sequence[Samples]) -> Samples:
    """Return the runs concatenated, or evenly spaced blocks of them if they are too large."""
    stride = math.ceil(sum(run.rows.size for run in runs) / MAX_VALUE_COUNT)
    if stride <= 1:
        return Samples.concatenate(runs)
    blocks = [block for run in runs for block in run.split_blocks(SUBSAMPLE_BLOCK_SAMPLES)]
    return Samples.concatenate(map(mark_restart, blocks[::stride]))
