import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from ood_monitor.detection.signals import SignalPreprocessor
from ood_monitor.profile import Profile
from ood_monitor.signals.samples import Samples
from ood_monitor.training.detectors.signals import fit_signals


def compute_signals(kinds, state, run_count=1, later=None):
    """Return the unscaled signals of the training `state`, or of `later` samples if given."""
    profile = Profile(rate=20, state={name: {"kind": kind} for name, kind in kinds.items()})
    samples = Samples.from_arrays(np.arange(len(state)) / 20, state)
    component = fit_signals(profile, samples, run_count)
    scaled = SignalPreprocessor(component)(later or samples).signals[1:]
    return scaled * component.signal_std + component.signal_mean


def test_a_rotation_gives_the_same_signals_for_either_sign_and_any_heading():
    random = np.random.default_rng(0)
    rotations = Rotation.from_rotvec(np.cumsum(random.normal(0, 0.05, (50, 3)), axis=0))
    turned = (Rotation.from_euler("z", 2.0) * rotations).as_quat() * random.choice([-1, 1], (50, 1))
    kinds = dict.fromkeys("xyzw", "quaternion")
    reference = compute_signals(kinds, rotations.as_quat())
    np.testing.assert_allclose(compute_signals(kinds, turned), reference, atol=1e-12)
    np.testing.assert_allclose(
        reference[:, :2], rotations.inv().apply([0, 0, 1])[1:, :2], atol=1e-12
    )
    steps = (rotations[:-1].inv() * rotations[1:]).as_rotvec()
    np.testing.assert_allclose(reference[:, 2], steps[:, 2], atol=1e-3)


def test_a_wrapping_angle_becomes_its_change():
    degrees = (np.arange(100.0)[:, None] * 7) % 360
    np.testing.assert_allclose(compute_signals({"yaw": "degrees"}, degrees), 7)


def test_an_angle_that_many_runs_keep_narrow_keeps_its_level_across_the_wrap():
    sway = 10 * np.sin(np.linspace(0, 4 * np.pi, 200))[:, None]
    level = compute_signals({"roll": "degrees"}, (sway + 360) % 360, run_count=5)
    np.testing.assert_allclose(level, sway[1:], atol=1e-6)


def test_odometry_becomes_distance_whatever_the_direction():
    path = np.arange(20.0)[:, None] * [[-0.3, 0.4]]
    distances = compute_signals({"pose/x": "cumulative", "pose/y": "cumulative"}, path)
    np.testing.assert_allclose(distances, [[0.5, 0]] * 19)


@pytest.mark.parametrize("lost", [False, True])
def test_a_change_is_per_period_whether_its_message_was_late_or_followed_a_lost_one(lost):
    angle = np.arange(40.0)[:, None] * 0.3
    steps = np.arange(40) + (np.arange(40) >= 20)
    later = Samples.from_arrays(steps / 20, 0.3 * steps[:, None] if lost else angle)
    np.testing.assert_allclose(compute_signals({"wheel": "cumulative"}, angle, later=later), 0.3)


def test_a_glitch_like_the_recorded_ones_is_suppressed_unless_it_lasts():
    recorded = np.sin(np.arange(2000.0) / 9)[:, None]
    recorded[700] = 125
    later = np.full((30, 1), 0.5)
    later[5], later[10:14], later[20] = -120, 120, 1000
    signals = compute_signals(
        {"turn": "value"}, recorded, later=Samples.from_arrays(np.arange(30) / 20, later)
    )
    assert (np.flatnonzero(np.abs(signals) > 1) + 1).tolist() == [12, 13, 20]


@pytest.mark.parametrize(("is_stationary", "jump_count"), [(True, 1), (False, 1), (True, 2)])
def test_one_odometry_jump_at_standstill_is_suppressed(is_stationary, jump_count):
    kinds = {"/odom/x": "cumulative", "/odom/y": "cumulative", "/odom/yaw": "angle"}
    steps = np.tile([0.01, 0.0, 0.01], (100, 1))
    steps[40:60] *= not is_stationary
    healthy = np.cumsum(steps, axis=0)
    steps[50 : 50 + jump_count] = -0.4, 0.3, -2
    later = Samples.from_arrays(np.arange(100) / 20, np.cumsum(steps, axis=0))
    largest = np.abs(compute_signals(kinds, healthy, later=later)).max(axis=0)
    assert largest == pytest.approx(
        [0.01, 0, 0.01] if is_stationary and jump_count == 1 else [0.5, 0, 2]
    )
