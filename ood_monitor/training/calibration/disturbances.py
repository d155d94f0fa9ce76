"""Perturbs samples in the ways that the next healthy run may differ, even from perfect data."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ood_monitor.model.detection import DetectorSet
from ood_monitor.model.envelope import CommandChannelModel
from ood_monitor.model.signals import SignalForm
from ood_monitor.profile import Profile
from ood_monitor.profile.channels import find_source_topic
from ood_monitor.signals.samples import OVERDUE_FLAG, RESTART_COLUMN, BoolArray, FloatArray, Samples
from ood_monitor.signals.sources import MIN_TIMEOUT_SECONDS, get_topic_settings

# The bad network that must cause no alarm: the fractions of messages that are lost and that are
# delayed, and the interval between stalls.
LOSS_PROBABILITY = 0.02
DELAY_PROBABILITY = 0.3
STALL_INTERVAL_SECONDS = 4.0
# The state's latency may change by this much from one run to the next.
LATENCY_CHANGE_SECONDS = 0.04
# A difference of this fraction of a signal's deviation, or of a command's effect, is harmless.
HARMLESS_FRACTION = 0.1
# Changes begin after this fraction of the samples. Some statistics are relative to the run's own
# history, so a change is largest to them after an undisturbed start.
UNDISTURBED_FRACTION = 0.4
# After a power cycle a sensor may have a bias as large as its noise, up to this fraction of its
# signal's deviation.
MAX_BIAS_FRACTION = 0.3
SIGNS = np.array([-1.0, 1.0])


class ErrorInjector:
    """Adds sensor errors and actuator losses to samples, and holds each channel's scales.

    `signal_std`, `noise_std` and `power_cycle_bias` are in each state channel's own units. Where
    `is_change` is set, the signal is the channel's change, and they are per sample.
    """

    def __init__(self, detectors: DetectorSet, commands: Sequence[CommandChannelModel]) -> None:
        signals, group_starts = detectors.signals, detectors.signals.group_starts
        change_forms = SignalForm.CHANGE, SignalForm.PLANAR_DISTANCE
        self.is_change = np.isin(signals.forms[group_starts], change_forms)
        self.signal_std = signals.signal_std[group_starts]
        own_errors = detectors.statistics.typical_own_error[group_starts]
        self.noise_std = self.signal_std * np.minimum(own_errors, 1)
        max_bias = MAX_BIAS_FRACTION * self.signal_std
        self.power_cycle_bias = np.minimum(self.noise_std, max_bias) * ~self.is_change
        # `signal_std`, but per second where the signal is a change.
        self.reported_std = self.signal_std * np.where(self.is_change, signals.rate, 1)
        # The indices of the position channels that a command moves.
        self.commanded_positions = {command.position_index for command in commands}
        # A position command acts relative to the middle of its range, and any other to zero.
        is_position = [command.kind == "position" for command in commands]
        self.neutral_commands = signals.command_mean * is_position

    def add_errors(self, samples: Samples, errors: FloatArray) -> Samples:
        """Return a copy whose signals are off by `errors`, broadcast to (sample, channel)."""
        result = Samples(samples.rows.copy(), samples.state_count)
        errors = np.broadcast_to(errors, result.state.shape)
        result.state[:] += np.where(self.is_change, np.cumsum(errors, axis=0), errors)
        return result

    def weaken_commands(self, samples: Samples, losses: FloatArray) -> Samples:
        """Return a copy that simulates weak actuators: the same states, with larger commands.

        Each command's distance from `neutral_commands` grows by its fraction in `losses`.
        """
        result = Samples(samples.rows.copy(), samples.state_count)
        result.applied[:] += losses * (samples.applied - self.neutral_commands)
        return result


def hold_errors_between_updates(samples: Samples, errors: FloatArray) -> FloatArray:
    """Return `errors` (sample, channel), held constant wherever that channel of `samples` is.

    A slow topic's value is repeated between its messages, and so is its noise.
    """
    is_updated = np.diff(samples.state, axis=0, prepend=np.nan) != 0
    last_update = np.maximum.accumulate(np.where(is_updated, np.arange(len(samples))[:, None], 0))
    return np.take_along_axis(errors, last_update, axis=0)


def simulate_latency_change(
    samples: Samples, profile: Profile, random: np.random.Generator
) -> Samples:
    """Return a copy of `samples` with random time shifts between the topics.

    A random half of the state topics shift by one sample. After UNDISTURBED_FRACTION of the
    samples, the commands shift by up to LATENCY_CHANGE_SECONDS.
    """
    rows, result = np.arange(len(samples)), Samples(samples.rows.copy(), samples.state_count)
    bounds, segments = np.flatnonzero(np.append(samples.restart, True)), np.cumsum(samples.restart)

    def shift_within_segments(
        values: FloatArray, shift: NDArray[np.int64] | np.int64
    ) -> FloatArray:
        """Return `values[row + shift]` for each row, clamped so as not to cross a restart."""
        return values[np.clip(rows + shift, bounds[segments - 1], bounds[segments] - 1)]

    delay = int(LATENCY_CHANGE_SECONDS * profile.rate) * (rows > UNDISTURBED_FRACTION * len(rows))
    result.applied[:] = shift_within_segments(samples.applied, random.choice((-1, 1)) * delay)
    for mask in random.permutation(_list_topic_masks(profile))[1::2]:
        result.state[:, mask] = shift_within_segments(
            samples.state[:, mask], random.choice((-1, 1))
        )
    return result


def simulate_bad_network(
    samples: Samples, profile: Profile, random: np.random.Generator
) -> Samples:
    """Return a copy with lost, late and bursty messages: on each topic alone, then on all."""
    sample_count, rows = len(samples), np.arange(len(samples))
    result = Samples(samples.rows.copy(), samples.state_count)

    def draw_stalls(probability: float) -> BoolArray:
        """Return a mask of samples drawn with `probability`, plus periodic runs under a timeout."""
        start = random.uniform(0, STALL_INTERVAL_SECONDS)
        phase = (rows / profile.rate + start) % STALL_INTERVAL_SECONDS
        stall_seconds = random.uniform(0.5, 1) * MIN_TIMEOUT_SECONDS - 1 / profile.rate
        return np.asarray((phase < stall_seconds) | (random.random(sample_count) < probability))

    for mask in _list_topic_masks(profile):
        is_lost = draw_stalls(LOSS_PROBABILITY) & ~samples.restart
        result.state[:, mask] = samples.state[np.maximum.accumulate(rows * ~is_lost)][:, mask]
        # A loss is noticed only once the topic's period has passed.
        rate = get_topic_settings(profile, list(profile.state)[mask.argmax()]).rate or profile.rate
        is_overdue = is_lost & np.roll(is_lost, math.ceil(profile.rate / rate))
        result.rows[is_overdue, RESTART_COLUMN] = OVERDUE_FLAG
    # Delayed samples arrive together, and are paired with the commands of that later time.
    is_delayed = draw_stalls(DELAY_PROBABILITY * (random.random() < 0.5))
    is_delayed &= ~np.append(samples.restart[1:], True)
    arrival = np.minimum.accumulate(np.where(is_delayed, sample_count, rows)[::-1])[::-1]
    result.time[:], result.applied[:] = samples.time[arrival], samples.applied[arrival]
    is_delivered = (random.random(sample_count) >= LOSS_PROBABILITY) | samples.restart
    return Samples(result.rows[is_delivered], samples.state_count)


def _list_topic_masks(profile: Profile) -> list[BoolArray]:
    """Return a mask of each topic's state channels, or nothing if there is only one topic."""
    topics = np.array([str(find_source_topic(name, profile.topics)) for name in profile.state])
    distinct_topics = np.unique(topics)
    return [topics == topic for topic in distinct_topics if len(distinct_topics) > 1]


def simulate_power_cycle(
    samples: Samples, injector: ErrorInjector, random: np.random.Generator
) -> Samples:
    """Return a copy in which each sensor has a new constant bias, of random sign."""
    signs = random.choice(SIGNS, samples.state_count)
    return injector.add_errors(samples, signs * injector.power_cycle_bias)


def add_harmless_errors(
    samples: Samples, injector: ErrorInjector, effective_rate: float, random: np.random.Generator
) -> Samples:
    """Return a copy with real but harmless differences: small offsets and gains, and more noise."""
    shape = samples.state.shape

    def make_intermittent(values: FloatArray, active_fraction: float) -> FloatArray:
        """Return each column as a step function that changes at random, about every 3 s.

        Each level is one of the column's `values` with probability `active_fraction`, otherwise 0.
        The first UNDISTURBED_FRACTION of the rows are 0.
        """
        step_indices = np.cumsum(random.random(values.shape) < 1 / (3 * effective_rate), axis=0)
        levels = values * (random.random(values.shape) < active_fraction)
        has_begun = np.arange(len(values))[:, None] > UNDISTURBED_FRACTION * len(values)
        return np.take_along_axis(levels, np.minimum(step_indices, len(values) - 1), 0) * has_begun

    signs, is_constant = random.choice(SIGNS, shape), random.random(samples.state_count) < 0.4
    offset_signs = np.where(is_constant, signs[0], make_intermittent(signs, 0.5))
    errors = offset_signs * HARMLESS_FRACTION * injector.signal_std
    errors += make_intermittent(np.ones(shape), 0.2) * random.normal(0, injector.noise_std, shape)
    losses = HARMLESS_FRACTION * make_intermittent(random.choice(SIGNS, samples.applied.shape), 0.5)
    with_errors = injector.add_errors(samples, hold_errors_between_updates(samples, errors))
    return injector.weaken_commands(with_errors, losses)
