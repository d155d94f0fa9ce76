"""Under `novelty: cautious`, a sensor that can't show harm is no evidence of safety."""

import numpy as np
import pytest
from support.gate import PERIOD, STOP, CeilingVeto, GateHarness, P, Q, make_envelope, make_profile

REQUEST = [0.5, 0.5]
LIMITED = {"state": {P: {"min": -1, "max": 1}, Q: {}}}


def start_harness(profile=LIMITED, veto=None, jitter=(0.01, 0.01)):
    """Return a started harness under `novelty: cautious`, whose sensors had this `jitter`."""
    profile = make_profile(novelty="cautious", **profile)
    return GateHarness(profile, veto, make_envelope(jitter=jitter)).start()


def run_with_noise(harness, seconds, frozen_index=None, command=REQUEST):
    """Run for `seconds` with noise on all readings but one, and return the commands sent."""
    sent = []
    for noise in np.random.default_rng(0).normal(0, 0.01, (round(seconds / PERIOD), 2)).tolist():
        harness.state = [0.05 if index == frozen_index else noise[index] for index in (0, 1)]
        sent += harness.step(command)
    return sent


@pytest.mark.parametrize(
    ("profile", "veto", "channel", "origin", "mode"),
    [
        (LIMITED, None, P, "sensory", "latched"),
        (LIMITED, None, P, "semantic", "cautious"),
        (LIMITED, None, Q, "sensory", "cautious"),
        ({"regret": {"task_error": {Q: 1}}}, None, Q, "sensory", "latched"),
        ({"regret": {"task_error": {Q: 1}}}, None, P, "sensory", "cautious"),
        ({}, CeilingVeto(), Q, "sensory", "latched"),
    ],
)
def test_alarm_latches_if_it_blames_a_sensor_that_regret_is_measured_from(
    profile, veto, channel, origin, mode
):
    harness = start_harness(profile, veto)
    harness.inject_alarm(channel, origin=origin)
    assert harness.step(REQUEST)[0] == (STOP if mode == "latched" else REQUEST)
    assert harness.gate.mode == mode


def test_sensor_that_freezes_during_a_harmless_alarm_latches_after_a_second():
    harness = start_harness()
    harness.inject_alarm(Q, origin="semantic")
    assert STOP not in run_with_noise(harness, 2)
    assert STOP not in run_with_noise(harness, 1 + PERIOD, frozen_index=0)
    assert run_with_noise(harness, PERIOD, frozen_index=0)[0] == STOP
    assert harness.cause == (
        f"alarm with regret: {P} is faulty, so it can't show harm; something is off"
    )
    assert harness.gate._state_validator.readings.faulty_sensors == {P}


@pytest.mark.parametrize(
    ("frozen_index", "jitter", "command"),
    [(1, (0.01, 0.01), REQUEST), (0, (0, 0.01), REQUEST), (0, (0.01, 0.01), STOP)],
    ids=["not used for regret", "constant in the recordings", "at rest"],
)
def test_other_unchanged_readings_are_no_regret(frozen_index, jitter, command):
    harness = start_harness(jitter=jitter)
    harness.inject_alarm(Q, origin="semantic")
    run_with_noise(harness, 3, frozen_index, command)
    assert harness.gate.mode == "cautious"


def test_unchanged_reading_without_an_alarm_is_left_to_the_detectors():
    assert STOP not in run_with_noise(start_harness(), 3, frozen_index=0)
