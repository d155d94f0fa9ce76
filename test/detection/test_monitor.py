import re
from dataclasses import replace
from statistics import mode

import numpy as np
import pytest
from scipy.signal import lfilter
from support.rover import CHANNELS, RATE, get_rover_model, inject_fault, simulate_run

from ood_monitor.detection.monitor import Monitor
from ood_monitor.detection.statistics.bank import StatisticBank
from ood_monitor.profile import Profile
from ood_monitor.protocol.alarm import WARNING_SCORE
from ood_monitor.signals.samples import INTERVENED_COLUMN, RESTART_COLUMN, Samples
from ood_monitor.training.train import train_model

ONSET = 20


def collect_alarms(samples, model=None):
    """Return the alarms that a new monitor of `model`, by default the rover's, raises."""
    return Monitor(model or get_rover_model()).assess(samples).alarms


def add_noise(values):
    """Return `values` plus white noise with a standard deviation of 0.3."""
    return values + np.random.default_rng(0).normal(0, 0.3, len(values))


def test_the_published_detectors_run_by_default_beside_the_others():
    monitor = Monitor(get_rover_model())
    scores = monitor.assess(simulate_run(30, 1)).scores
    assert {"dexter", "pedm", "jump", "response"} < set(monitor.detectors)
    assert (
        scores[:, [monitor.detectors.index(name) for name in ("dexter", "pedm")]].max(0) > 0
    ).all()
    statistics, _ = StatisticBank(get_rover_model().detection).compute_statistics(
        simulate_run(30, 1)
    )
    assert np.isfinite(statistics).all() and (statistics >= 0).all()


@pytest.mark.parametrize("block_size", [1, 7, 300])
def test_scores_are_causal_and_independent_of_block_size(block_size):
    run = inject_fault(simulate_run(50, 1), "gyro", ONSET, add_noise)
    whole = Monitor(get_rover_model()).assess(run)
    monitor = Monitor(get_rover_model())
    blocks_assessed = [monitor.assess(block) for block in run.split_blocks(block_size)]
    assert np.array_equal(
        np.concatenate([assessment.scores for assessment in blocks_assessed]), whole.scores
    )
    assert (
        [alarm for assessment in blocks_assessed for alarm in assessment.alarms]
        == whole.alarms
        != []
    )


def test_wrapping_growing_flipping_held_and_quantized_signals_raise_no_alarm():
    assert collect_alarms(simulate_run(1200, 2, heading=2.5)) == []


@pytest.mark.parametrize("stops", [0.2, 0.0])
def test_standing_still_raises_no_alarm_whether_or_not_training_saw_it(stops):
    assert collect_alarms(simulate_run(300, 3, stops, idle=(30, 240)), get_rover_model(stops)) == []


def test_a_speed_that_was_always_positive_may_be_commanded_to_zero():
    def simulate_tracking(commands):
        noise = np.random.default_rng(0).normal(0, 0.004, len(commands))
        speed = lfilter([0.2], [1, -0.8], commands - commands[0]) + commands[0] + noise
        return Samples.from_arrays(np.arange(len(speed)) / RATE, speed[:, None], commands[:, None])

    moving = np.repeat(np.random.default_rng(1).uniform(0.05, 0.5, 60), 2 * RATE)
    model = train_model(
        Profile(rate=RATE, state={"speed": {}}, command={"forward": {}}),
        [simulate_tracking(moving)],
    )
    assessment = Monitor(model).assess(simulate_tracking(np.zeros(20 * RATE)))
    assert assessment.warnings and not assessment.alarms


def test_resting_at_a_position_that_training_only_passed_raises_no_alarm():
    def simulate_path(position):
        noise = np.random.default_rng(0).normal(0, 0.01, (len(position), 2))
        state = np.column_stack([position, np.gradient(position) * RATE]) + noise
        return Samples.from_arrays(
            np.arange(len(position)) / RATE, state, np.empty((len(position), 0))
        )

    stops = np.random.default_rng(1).uniform(-1, 1, 80)
    path = np.interp(np.arange(240 * RATE), 3 * RATE * np.arange(80), stops)
    model = train_model(Profile(rate=RATE, state={"x": {}, "v": {}}), [simulate_path(path)])
    assert Monitor(model).assess(simulate_path(np.full(90 * RATE, 0.8))).alarms == []


def test_a_restart_in_mid_motion_raises_no_alarm():
    run = simulate_run(200, 4)
    run.rows[::97, RESTART_COLUMN] = 1
    assert collect_alarms(run) == []


@pytest.mark.parametrize(
    ("channel", "change", "expected_changes", "max_delay"),
    [
        ("gyro", lambda values: values[0], {"frozen", "offset", "jumped"}, 2),
        ("gyro", lambda values: values + 0.4, {"jumped", "offset"}, 0.5),
        ("gyro", lambda values: values + np.arange(len(values)) / RATE / 20, {"offset"}, 5),
        ("acceleration", add_noise, {"noisier", "jumped"}, 2),
        ("constant", lambda values: values / 2, {"jumped", "offset", "out of range"}, 1),
    ],
)
def test_a_fault_in_one_sensor_is_attributed_to_that_channel(
    channel, change, expected_changes, max_delay
):
    first = collect_alarms(inject_fault(simulate_run(40, 5, stops=0), channel, ONSET, change))[0]
    assert ONSET <= first.time <= ONSET + max_delay
    assert ONSET - 1 <= first.onset <= first.time
    assert (first.channels[0], first.change in expected_changes) == (channel, True)
    assert first.origin != "semantic"


def test_weak_motors_alarm_and_are_not_attributed_to_a_sensor():
    power = np.where(np.arange(60 * RATE) < ONSET * RATE, 1.0, 0.7)
    first = collect_alarms(simulate_run(60, 6, stops=0, power=power))[0]
    assert ONSET <= first.time <= ONSET + 5
    assert first.origin != "sensory"


@pytest.mark.parametrize("value", [1e300, -1e300, 1e18])
def test_a_huge_value_alarms_with_finite_scores(value):
    assessment = Monitor(get_rover_model()).assess(
        inject_fault(simulate_run(25, 7), "turn", ONSET, lambda _: value)
    )
    assert np.isfinite(assessment.scores).all()
    assert assessment.alarms[0].time == ONSET


def test_a_lasting_fault_is_one_alarm_and_reset_clears_it():
    monitor = Monitor(get_rover_model())
    assert (
        len(
            monitor.assess(
                inject_fault(simulate_run(60, 8, stops=0), "gyro", ONSET, add_noise)
            ).alarms
        )
        == 1
    )
    monitor.reset()
    assert monitor.assess(simulate_run(60, 8)[500:]).scores.max() < 1


def test_an_intervention_does_not_delay_an_alarm():
    run = inject_fault(simulate_run(60, 9, stops=0), "gyro", ONSET, lambda values: values + 0.1)
    (alarm, *_) = collect_alarms(run)
    run.rows[ONSET * RATE :, INTERVENED_COLUMN] = 1
    assert collect_alarms(run)[0].time == alarm.time < ONSET + 2


def test_predictions_are_in_the_channels_own_units():
    run = simulate_run(30, 10)
    bands = Monitor(get_rover_model(), with_bands=True).assess(run).bands[10:]
    signal, expected = (dict(zip(CHANNELS, bands[:, k].T, strict=True)) for k in (0, 1))
    np.testing.assert_allclose(signal["gyro"], run.state[10:, CHANNELS.index("gyro")])
    assert 0.002 < np.abs(expected["gyro"] - signal["gyro"]).mean() < 0.02
    # A quaternion stands for the turn rate, and x for the speed.
    assert np.abs(signal["qz"] - signal["turn"]).mean() < 0.02
    assert np.abs(signal["x"] - signal["speed"]).mean() < 0.02


def test_an_alarm_reports_the_commanded_expected_and_measured_values():
    power = np.where(np.arange(60 * RATE) < ONSET * RATE, 1.0, 0.0)
    stalled = simulate_run(60, 21, stops=0, power=power)
    (alarm, *_) = collect_alarms(stalled)
    assert re.match(
        r"[\w ,]+: .*expected -?\d\.\d+, measured -?\d\.\d+, for 0\.\d+ s \(", str(alarm)
    )
    assert alarm.origin != "sensory"
    speed = replace(alarm, subject="forward speed", change="offset", onset=alarm.time - 0.6)
    speed = replace(speed, commanded=0.13, expected=(0.121,), measured=(-0.001,))
    assert (
        speed.sentence == "forward speed: commanded 0.13, expected 0.12, measured 0.00, for 0.6 s"
    )


def test_no_samples_give_no_scores():
    empty = Samples(simulate_run(1, 0).rows[:0], len(CHANNELS))
    monitor = Monitor(get_rover_model())
    assert monitor.assess(empty).scores.shape == (0, len(monitor.detectors))


def test_a_difference_too_small_to_matter_is_a_warning_and_no_alarm():
    def add_correlated_noise(values):
        return values + 0.004 * lfilter([1], [1, -0.97], random.normal(size=len(values)))

    random = np.random.default_rng(0)
    assessment = Monitor(get_rover_model()).assess(
        inject_fault(simulate_run(90, 12, stops=0), "gyro", 20, add_correlated_noise)
    )
    assert assessment.alarms == [] and assessment.warnings[0].time > ONSET
    assert "gyro" in assessment.warnings[0].channels
    assert WARNING_SCORE <= assessment.scores.max() < 1
    assert assessment.standing.any(axis=0).tolist() == [True, False]


@pytest.mark.parametrize("seed", range(3))
def test_lost_and_late_messages_raise_no_alarm(seed):
    random, run = np.random.default_rng(seed), simulate_run(200, 13 + seed)
    late = np.flatnonzero(random.random(len(run) - 1) < 0.1)
    run.time[late], run.applied[late] = run.time[late + 1], run.applied[late + 1]
    assessment = Monitor(get_rover_model()).assess(
        Samples(run.rows[random.random(len(run)) > 0.02], len(CHANNELS))
    )
    assert assessment.alarms == []
    assert mode(warning.change for warning in assessment.warnings) == "mistimed"


def test_a_sensor_bias_from_the_start_raises_no_alarm():
    run = inject_fault(simulate_run(200, 16), "gyro", 0, lambda values: values + 0.01)
    assert collect_alarms(inject_fault(run, "acceleration", 0, lambda values: values - 0.04)) == []


@pytest.mark.parametrize("channel", ["speed", "turn"])
def test_a_lasting_offset_that_is_too_small_to_matter_is_no_alarm(channel):
    run = inject_fault(
        simulate_run(200, 19), channel, 0, lambda values: values + 0.08 * values.std()
    )
    assessment = Monitor(get_rover_model()).assess(run)
    assert assessment.warnings and not assessment.alarms


@pytest.mark.parametrize("scale", [(1.6, 1.6), (-1, 1)], ids=["faster", "backwards"])
def test_a_new_maneuver_without_a_fault_is_a_warning_and_no_alarm(scale):
    assessment = Monitor(get_rover_model()).assess(simulate_run(120, 17, scale=scale))
    assert assessment.warnings and not assessment.alarms


def test_a_stall_in_a_new_maneuver_still_alarms():
    power = np.where(np.arange(60 * RATE) < ONSET * RATE, 1.0, 0.0)
    stalled = simulate_run(60, 17, stops=0, scale=(1.6, 1.6), power=power)
    assert ONSET < collect_alarms(stalled)[0].time < ONSET + 5


def test_an_impact_in_a_single_sample_alarms_immediately():
    run = simulate_run(30, 18, stops=0)
    run.state[ONSET * RATE, CHANNELS.index("acceleration")] += 30
    assert [(alarm.time, alarm.channels[0]) for alarm in collect_alarms(run)] == [
        (ONSET, "acceleration")
    ]
