"""A synthetic plant with any number of channels, for the speed benchmark."""

import math

import numpy as np

from ood_monitor.profile import Profile
from ood_monitor.profile.channels import CommandChannel, StateChannel
from ood_monitor.signals.samples import Samples

RATE_HZ = 50


def make_plant_profile(channel_count: int) -> Profile:
    """Return a profile with `channel_count` state channels.

    It has one command channel for every three state channels, up to 33.
    """
    state = {f"s{index}": StateChannel() for index in range(channel_count)}
    command = {
        f"u{index}": CommandChannel() for index in range(math.ceil(min(channel_count, 99) / 3))
    }
    return Profile(rate=RATE_HZ, state=state, command=command)


def simulate_plant(profile: Profile, seconds: float, seed: int) -> Samples:
    """Return `seconds` of coupled, nonlinear, noisy channels, driven by AR(1) commands."""
    channel_count = len(profile.state)
    command_count = len(profile.command)
    sample_count = round(seconds * RATE_HZ)
    # The plant's matrices are the same for every seed.
    plant_rng, noise_rng = np.random.default_rng(0), np.random.default_rng([1, seed])
    coupling = plant_rng.normal(size=(channel_count, channel_count)) / np.sqrt(channel_count)
    input_matrix = plant_rng.normal(size=(command_count, channel_count)) / np.sqrt(command_count)
    applied = 0.3 * noise_rng.normal(size=(sample_count, command_count))
    state = 0.02 * noise_rng.normal(size=(sample_count, channel_count))
    for step in range(1, sample_count):
        applied[step] += 0.9 * applied[step - 1]
        state[step] += 0.7 * state[step - 1] + 0.2 * np.sin(state[step - 1] @ coupling)
        state[step] += 0.3 * applied[step] @ input_matrix
    return Samples.from_arrays(np.arange(sample_count) / RATE_HZ, state, applied)
