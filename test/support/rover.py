"""A synthetic wheeled robot with wrapping, cumulative, held and quantized healthy signals."""

import functools

import numpy as np
from scipy.signal import lfilter

from ood_monitor.profile import Profile
from ood_monitor.signals.samples import Samples
from ood_monitor.training.train import train_model

RATE = 25
KINDS = {
    **dict.fromkeys(["speed", "turn", "gyro", "acceleration"], "value"),
    **dict.fromkeys(["x", "y", "wheel"], "cumulative"),
    "heading": "angle",
    **dict.fromkeys(["qx", "qy", "qz", "qw"], "quaternion"),
    **dict.fromkeys(["constant", "gear", "slow", "quantised"], "value"),
}
CHANNELS = list(KINDS)
PROFILE = Profile(
    rate=RATE,
    state={name: {"kind": kind} for name, kind in KINDS.items()},
    command={"forward": {}, "left": {}},
    guard={"contingency": "stop"},
)


def simulate_run(seconds, seed, stops=0.2, idle=(0, 0), heading=0.0, power=1.0, scale=(1, 1)):
    """Return a run of random command segments, in which row t's command led to row t's state.

    `stops` is the fraction of segments at rest, `idle` a time span in seconds without commands,
    `power` the motors' gain (one value, or one for each sample), and `scale` scales commands.
    """
    random = np.random.default_rng(seed)
    sample_count = seconds * RATE
    segment_commands = random.uniform([0.05, -1], [0.5, 1], (seconds, 2)) * scale
    segment_commands *= random.random((seconds, 1)) >= stops
    commands = np.repeat(segment_commands, random.integers(RATE, 3 * RATE, seconds), axis=0)[
        :sample_count
    ]
    commands[idle[0] * RATE : idle[1] * RATE] = 0
    motion = lfilter([0.2], [1, -0.8], commands * np.reshape(power, (-1, 1)), axis=0)
    speed, turn = np.where(np.abs(motion) < 1e-3, 0, motion).T
    noise = random.normal(size=(6, sample_count))
    yaw = heading + np.cumsum(turn) / RATE
    sign = (-1) ** np.cumsum(random.random(sample_count) < 0.01)
    state = [
        speed + 0.005 * noise[0] * (speed != 0),
        turn + 0.01 * noise[1] * (speed != 0),
        turn + 0.01 * noise[2],
        np.diff(speed, prepend=0) * RATE + noise[3] * (0.02 + 0.1 * speed),
        np.cumsum(speed * np.cos(yaw)) / RATE,
        np.cumsum(speed * np.sin(yaw)) / RATE,
        np.round(np.cumsum(speed) / RATE / 0.033, 3),
        (yaw + np.pi) % (2 * np.pi) - np.pi,
        *(sign * [0 * yaw, 0 * yaw, np.sin(yaw / 2), np.cos(yaw / 2)]),
        np.full(sample_count, 24.0),
        speed > 0.25,
        np.repeat((12 - speed + 0.02 * noise[4])[::RATE], RATE),
        np.round(10 * speed + 0.3 * noise[5]),
    ]
    return Samples.from_arrays(np.arange(sample_count) / RATE, np.column_stack(state), commands)


def inject_fault(samples, channel, onset, change):
    """Return a copy in which `change(values)` replaces `channel` from `onset` seconds on."""
    faulty = Samples(samples.rows.copy(), samples.state_count)
    values = faulty.state[onset * RATE :, CHANNELS.index(channel)]
    values[:] = change(values)
    return faulty


@functools.cache
def _train_rover_model(stops):
    """Return a model trained on a 400 s run with the fraction `stops` of its segments at rest."""
    return train_model(PROFILE, [simulate_run(400, 0, stops)])


def get_rover_model(stops=0.2):
    """Return the cached model of a 400 s run whose fraction of segments at rest is `stops`."""
    return _train_rover_model(stops)
