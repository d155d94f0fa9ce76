"""Detection on unreliable networks, with a model that was trained on a perfect one."""

import numpy as np
import pytest
from support.network import (
    COMMANDS,
    GYRO,
    RATE,
    WHEELS,
    get_base_model,
    make_stalling_network,
    simulate_network_run,
)

from ood_monitor.detection.monitor import Monitor
from ood_monitor.detection.timing import MIN_SIGNIFICANT_TIMING_ERROR, TimingTracker
from ood_monitor.profile import Profile
from ood_monitor.signals.samples import OVERDUE_FLAG, RESTART_COLUMN, Samples
from ood_monitor.training.train import train_model

NETWORKS = {
    "short bursts": make_stalling_network(0.2),
    "long bursts": make_stalling_network(0.4),
    "bursts most of the time": make_stalling_network(0.2, interval=0.3),
    "commands delayed too": make_stalling_network(0.3, (GYRO, WHEELS, COMMANDS)),
    "outages": make_stalling_network(0.3, lost=True),
    "the pacing topic alone": make_stalling_network(0.4, [GYRO]),
    "the other topic alone": make_stalling_network(0.3, [WHEELS]),
    "the other topic lost": make_stalling_network(0.3, [WHEELS], lost=True),
    "a tenth lost": lambda topic, time, random: time if random.random() > 0.1 else None,
    "jitter": lambda topic, time, random: time + random.exponential(0.01),
    "another order": lambda topic, time, random: time + 0.002 * (topic == GYRO),
    "steadily later": lambda topic, time, random: time + 0.03 * (topic != COMMANDS),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_a_bad_network_causes_no_false_alarm_and_masks_no_runaway(name):
    run = simulate_network_run(124, 10, NETWORKS[name], runaway_from=120)
    first, *_ = Monitor(get_base_model()).assess(run).alarms
    assert 120 < first.time < 121.2


@pytest.mark.parametrize("name", ["long bursts", "the other topic alone"])
def test_a_warning_caused_by_timing_is_reported_as_mistimed(name):
    warnings = (
        Monitor(get_base_model()).assess(simulate_network_run(60, 11, NETWORKS[name])).warnings
    )
    assert {warning.change for warning in warnings} == {"mistimed"}


def test_bands_on_a_bad_network_show_the_uncompensated_prediction():
    run = simulate_network_run(30, 15, NETWORKS["bursts most of the time"], runaway_from=25)
    bands = Monitor(get_base_model(), with_bands=True).assess(run).bands
    measured, from_commands = bands[-RATE:, [0, 3], 2].mean(axis=0)
    assert measured > 2 and from_commands < 0.6


@pytest.mark.parametrize("on_time_interval", [25, 10_000])
def test_permanently_overdue_samples_mask_no_runaway(on_time_interval):
    run = simulate_network_run(30, 14, runaway_from=25)
    run.rows[np.arange(len(run)) % on_time_interval > 0, RESTART_COLUMN] = OVERDUE_FLAG
    assert 25 < Monitor(get_base_model()).assess(run).alarms[0].time < 27


def test_a_topic_that_repeats_one_reading_alarms_and_is_not_treated_as_late():
    run = simulate_network_run(20, 12)
    run.state[10 * RATE :, 2:] = run.state[10 * RATE, 2:]
    assert 10 < Monitor(get_base_model()).assess(run).alarms[0].time < 11


@pytest.mark.parametrize("cause", ["gap", "overdue"])
def test_the_timing_error_lasts_about_as_long_as_its_cause(cause):
    steps = np.arange(100)
    run = Samples.from_arrays(
        (steps + 20 * (steps >= 30) * (cause == "gap")) / RATE, np.zeros((100, 1))
    )
    run.rows[10:30, RESTART_COLUMN] = OVERDUE_FLAG * (cause == "overdue")
    timing_error = TimingTracker(RATE).measure_timing(run).timing_error
    assert timing_error.max() == pytest.approx(20)
    assert (
        not timing_error[:10].any()
        and timing_error[45] > 1
        and timing_error[60] < MIN_SIGNIFICANT_TIMING_ERROR
    )


@pytest.mark.parametrize("rate_ratio", [0.8, 1.2])
def test_a_driver_at_another_rate_warns_without_an_alarm(rate_ratio):
    """Speed is then another multiple of the change from one sample to the next."""

    def simulate_oscillation(seconds, seed, rate):
        random, time = np.random.default_rng(seed), np.arange(0, seconds, 1 / rate)
        phases = time[:, None] * random.uniform(0.5, 2, 4) + random.uniform(0, 6, 4)
        position = np.sin(phases).sum(axis=1)
        state = np.column_stack([position, np.gradient(position, time)])
        return Samples.from_arrays(time, random.normal(state, [1e-3, 0.02]), position[:, None])

    profile = Profile(rate=RATE, state={"position": {}, "speed": {}}, command={"goal": {}})
    model = train_model(profile, [simulate_oscillation(30, seed, RATE) for seed in range(6)])
    assessment = Monitor(model).assess(simulate_oscillation(30, 0, rate_ratio * RATE))
    assert assessment.warnings and not assessment.alarms
