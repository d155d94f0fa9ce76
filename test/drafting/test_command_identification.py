import numpy as np
import pytest
from pytest import approx
from scipy.signal import lfilter
from support.plants import Arm, Base, make_profile, simulate_healthy_run

from ood_monitor.cli import main
from ood_monitor.drafting.command_identification import identify_command_channels
from ood_monitor.profile import Profile, load_profile
from ood_monitor.signals.samples import Samples


def identify_from_columns(state, commands):
    """Return the command models for 50 Hz data; both arguments map channel names to values."""
    profile = Profile(
        rate=50, state={name: {} for name in state}, command={name: {} for name in commands}
    )
    states, applied = (np.column_stack([*columns.values()]) for columns in (state, commands))
    return identify_command_channels(
        profile, Samples.from_arrays(np.arange(len(states)) / 50, states, applied)
    )


def apply_lag(values):
    """Return `values` through a first-order low-pass filter."""
    return values[0] + lfilter([0.2], [1, -0.8], values - values[0])


WAVE = np.sin(np.arange(2000) / 40)


def test_each_joint_command_is_matched_to_its_position_across_the_angle_wrap():
    models = identify_command_channels(make_profile(Arm), simulate_healthy_run(Arm))
    assert [(model.kind, model.feedback_index) for model in models] == [
        ("position", n) for n in range(3)
    ]
    assert all(
        0.4 < model.max_rate < 0.8 and model.max_lead < 0.08 and not model.wraps_around
        for model in models
    )


def test_velocity_command_is_matched_to_its_follower_and_its_integral():
    (model,) = identify_command_channels(make_profile(Base), simulate_healthy_run(Base))
    assert (model.kind, model.feedback_index, model.position_index, model.direction) == (
        "velocity",
        1,
        0,
        1,
    )


@pytest.mark.parametrize(
    ("state", "command", "kind"),
    [
        ({"a": -np.cumsum(apply_lag(WAVE)) / 50}, WAVE, "velocity"),
        ({"a": apply_lag(WAVE + 3)}, WAVE + 3, "position"),
        ({"a": apply_lag(WAVE)}, WAVE, "other"),
        ({"yaw_rate": apply_lag(WAVE)}, WAVE, "velocity"),
        ({"q1": apply_lag(WAVE)}, WAVE, "position"),
        ({"roll": apply_lag(WAVE)}, WAVE, "other"),
        ({"/j/a/velocity": np.cumsum(WAVE) / 50, "/j/a/effort": WAVE}, WAVE, "other"),
    ],
)
def test_command_kind_is_inferred_from_data_and_names(state, command, kind):
    assert identify_from_columns(state, {"u": command})[0].kind == kind


def test_stationary_joint_is_matched_by_value_and_inherits_the_slowest_speed():
    constant = np.full(len(WAVE), 2.0)
    state = {"pos_a": constant - 3, "pos_b": constant + 1e-4 * WAVE, "pos_c": apply_lag(WAVE)}
    moving, stationary = identify_from_columns(state, {"u0": WAVE, "u1": constant})
    assert (moving.feedback_index, stationary.feedback_index, stationary.kind) == (2, 1, "position")
    assert stationary.max_rate == moving.max_rate == approx(1.25, rel=0.05)


@pytest.mark.parametrize(
    ("name", "valid_kind", "invalid_kind"), [("pos", "hold", "stop"), ("vel", "stop", "hold")]
)
def test_init_proposes_the_contingency_and_train_rejects_the_other_kind(
    name, valid_kind, invalid_kind, tmp_path, capsys
):
    table, profile = tmp_path / "run.csv", tmp_path / "robot.yaml"
    rows = np.column_stack([np.arange(len(WAVE)) / 50, apply_lag(WAVE), WAVE])
    np.savetxt(table, rows, "%.6f", ",", header=f"time,{name},cmd", comments="")
    assert main(["init", str(table), "-o", str(profile)]) == 0
    assert load_profile(profile).guard.contingency.kind == valid_kind
    profile.write_text(
        f"{profile.read_text().partition('guard:')[0]}guard: {{contingency: {invalid_kind}}}"
    )
    assert main(["train", str(profile), str(table), "-o", str(tmp_path / "robot.model")]) == 1
    assert f"use `{valid_kind}`" in capsys.readouterr().err
