"""Recorded accelerations: their measurement, and their derivation for a model of format 2."""

import math
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from pytest import approx
from support.gate import (
    PERIOD,
    P,
    Q,
    make_context,
    make_envelope,
    make_model,
    make_position_channel,
    make_profile,
    make_velocity_channel,
)

from ood_monitor.model import load_model
from ood_monitor.model.envelope import CommandChannelModel
from ood_monitor.model.migrations.format_2 import migrate_format_2
from ood_monitor.model.motion import measure_accelerations
from ood_monitor.signals.samples import Samples

TIMES = PERIOD * np.arange(50)


def make_samples(state_acceleration=3.0, command_acceleration=5.0, offset=0.0):
    """Return a run whose second state channel and both commands accelerate uniformly."""
    shape = TIMES[:, None] ** 2 / 2
    return Samples.from_arrays(
        TIMES,
        offset + shape * [0, state_acceleration],
        offset + shape * [command_acceleration, command_acceleration],
    )


def measure_joint(samples, model=None, state=None):
    """Return the measured (max_acceleration, max_step_change) of the first command channel."""
    models = [model or make_position_channel(1), make_velocity_channel()]
    joint, other = measure_accelerations(
        make_profile(state=state, contingency=None), models, samples
    )
    assert other == make_velocity_channel()
    return joint.max_acceleration, joint.max_step_change


@pytest.mark.parametrize("sign", [-1, 1])
def test_acceleration_is_the_robots_and_the_step_change_is_the_commands(sign):
    assert measure_joint(make_samples(3 * sign, 5 * sign)) == approx((3, 5 * PERIOD**2))


def test_unmeasured_position_takes_its_commands_acceleration():
    assert measure_joint(make_samples(), CommandChannelModel(kind="position")) == approx(
        (5, 5 * PERIOD**2)
    )


def test_sensor_noise_is_averaged_over_a_tenth_of_a_second():
    samples = make_samples(0)
    samples.state[::2, 1] = 0.001
    assert measure_joint(samples)[0] == approx(0.002 / 0.1**2)


def test_wrap_of_an_angle_is_no_acceleration():
    samples = make_samples()
    samples.state[25:] -= math.tau
    samples.applied[25:] -= math.tau
    assert measure_joint(samples, state={P: {}, Q: {"kind": "angle"}}) == approx((3, 5 * PERIOD**2))


def test_restart_and_its_unknown_command_are_no_acceleration():
    samples = Samples.concatenate([make_samples(), make_samples(offset=9)])
    samples.applied[samples.restart] = -7
    assert measure_joint(samples) == approx((3, 5 * PERIOD**2))


def test_single_outlier_in_a_long_recording_is_ignored():
    samples = Samples.concatenate([make_samples()] * 100)
    samples.state[25] = samples.applied[25] = 9
    assert measure_joint(samples) == approx((3, 5 * PERIOD**2))


@pytest.mark.parametrize("row_count", [1, 3])
def test_run_too_short_for_a_second_difference_gives_zero(row_count):
    assert measure_joint(make_samples()[:row_count]) == (0, 0)


def make_arm_model(detectors):
    """Return a model of an arm with these `detectors`, and no recorded acceleration."""
    envelope = make_envelope(make_position_channel(1), make_position_channel(0, max_rate=4))
    return replace(make_model(make_profile(contingency="hold"), envelope), detectors=detectors)


def get_acceleration_limits(model):
    """Return the gate's acceleration limits for `model`."""
    return make_context(model.profile, model.envelope).limiter.max_accelerations


def test_format_2_derives_accelerations_from_its_stored_sample():
    detectors = mock.Mock()
    detectors.sample.rows = make_samples().rows
    assert get_acceleration_limits(migrate_format_2(make_arm_model(detectors))) == approx([3, 8])


@pytest.mark.parametrize("detectors", [None, mock.Mock(sample=None)])
def test_without_a_sample_the_limits_stop_the_recorded_speed_in_half_a_second(detectors):
    assert get_acceleration_limits(migrate_format_2(make_arm_model(detectors))) == [2, 8]


def test_loading_a_file_of_format_2_migrates_it():
    with mock.patch("ood_monitor.model.file.migrate_format_2") as migrate:
        assert (
            load_model(Path(__file__).parents[1] / "stored/format2.model") is migrate.return_value
        )
