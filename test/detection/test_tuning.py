"""Changing the budget and muting channels without retraining."""

from pathlib import Path

import numpy as np
import pytest
from support.rover import PROFILE, get_rover_model, inject_fault, simulate_run

from ood_monitor.detection.monitor import Monitor
from ood_monitor.detection.tuning import recalibrate_model
from ood_monitor.errors import InputError
from ood_monitor.model import apply_profile, load_model
from ood_monitor.profile.detection import DetectionSettings


def apply_detection_settings(model=None, **detection):
    """Return `model`, by default the rover's, under a profile with these detection settings."""
    model = model or get_rover_model()
    return apply_profile(
        model, model.profile.model_copy(update={"detection": DetectionSettings(**detection)})
    )


def test_a_looser_budget_detects_a_smaller_fault():
    small_offset = inject_fault(simulate_run(40, 5), "gyro", 20, lambda values: values + 0.012)
    loose = apply_detection_settings(false_alarms_per_hour=10)
    assert not Monitor(get_rover_model()).assess(small_offset).alarms
    assert Monitor(loose).assess(small_offset).alarms[-1].time > 20
    assert "budget of 10 an hour" in recalibrate_model(loose).summary


def test_a_profile_without_a_budget_keeps_the_budget_of_the_model():
    reapplied = apply_profile(apply_detection_settings(false_alarms_per_hour=10), PROFILE)
    assert reapplied.profile.detection.false_alarms_per_hour == 10


@pytest.mark.parametrize("channel", ["gyro", "turn", "qz"])
def test_a_muted_channel_raises_no_alarm_and_the_others_are_still_monitored(channel):
    noise = np.random.default_rng(0).normal(0, 1, 1000)
    broken = inject_fault(simulate_run(60, 6), channel, 20, lambda values: values + noise)
    two_faults = inject_fault(broken, "speed", 50, lambda values: values + 0.3)
    (alarm, *_) = Monitor(apply_detection_settings(mute=[channel])).assess(two_faults).alarms
    assert 50 <= alarm.time < 51 and channel not in alarm.channels


def test_a_model_without_a_sample_rejects_another_budget():
    with pytest.raises(InputError, match="retrain"):
        apply_detection_settings(
            load_model(Path(__file__).parents[1] / "stored/format1.model"), false_alarms_per_hour=3
        )


@pytest.mark.parametrize("channel", ["speed", "turn", "gyro", "acceleration", "quantised"])
def test_muting_all_other_channels_raises_no_alarm_on_the_training_run(channel):
    model = apply_detection_settings(mute=[name for name in PROFILE.state if name != channel])
    assert not Monitor(model).assess(simulate_run(400, 0)).alarms
