"""A small trained model and recordings for it, shared by the tests of replay and its reports."""

import functools

import numpy as np

from ood_monitor.profile import Profile
from ood_monitor.signals.samples import Samples
from ood_monitor.training.train import train_model

RATE = 50
# A channel name that HTML and matplotlib would both misinterpret unless it is escaped.
MARKUP = "<img src=x onerror=alert(1)>$\\frac$&"
PROFILE = Profile(rate=RATE, state={"calm": {}, MARKUP: {}}, command={"push": {"max": 9}})


def make_table(seconds, seed, fault_at=None):
    """Return rows of [time, two states, command]; state 2 is 10 times noisier from `fault_at` s."""
    rng = np.random.default_rng(seed)
    time = np.arange(seconds * RATE) / RATE
    command = rng.normal(size=len(time))
    state = 0.1 * rng.normal(size=(len(time), 2))
    state[1:, 0] += command[:-1]
    if fault_at is not None:
        state[time >= fault_at, 1] *= 10
    return np.column_stack([time, state, command])


def to_samples(rows):
    """Return the rows of `make_table` as samples, each with the command that preceded it."""
    return Samples.from_arrays(rows[:, 0], rows[:, 1:3], np.roll(rows[:, 3:], 1, axis=0))


def write_table(path, rows):
    """Write the rows of `make_table` as a CSV recording, and return its path as a string."""
    np.savetxt(path, rows, "%.17g", ",", header=f"time,calm,{MARKUP},push", comments="")
    return str(path)


@functools.cache
def get_trained_model():
    """Return a model trained on 40 healthy seconds of `make_table`, cached for the process."""
    return train_model(PROFILE, [to_samples(make_table(40, 0))], names=[f"<b>{MARKUP}.csv"])
