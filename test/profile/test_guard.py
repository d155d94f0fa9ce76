from pathlib import Path

import pytest
from pydantic import ValidationError
from support.gate import A, B, GateHarness, P, Q, make_profile

from ood_monitor.guard.codecs import get_command_topic
from ood_monitor.profile import Profile, load_profile

CONFIG_DIRECTORY = Path(__file__).parents[2] / "config"
BACKUP = {"kind": "backup", "topic": "/backup", "last_resort": "stop"}
DAMP = {"kind": "damp", "measured": {A: P, B: Q}, "gain": 1}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"contingency": "constant"}, "needs `values`"),
        ({"contingency": {"kind": "backup", "topic": "/backup"}}, "needs `last_resort`"),
        ({"contingency": {**BACKUP, "last_resort": BACKUP}}, "another backup"),
        ({"contingency": {"kind": "hold", "ramp": 1}}, "takes no `ramp`"),
        ({"contingency": {**DAMP, "gain": {A: 1}}}, "the same channels"),
        ({"contingency": {"kind": "constant", "values": {A: 0}}}, f"{B} must be under `values`"),
        ({"contingency": {"kind": "hold", "measured": {A: P}}}, f"{B} must be under either"),
        ({"contingency": {**DAMP, "measured": {A: P, B: A}}}, f"{A} is not a state channel"),
        ({"contingency": BACKUP, "command": {A: {"min": 1}}}, "sends 0 .* outside its limits"),
        ({"command": {"/cmd/a/position": {}}}, "would drive /cmd/a/position to 0"),
        ({"contingency": "hold", "command": {"/cmd/linear/x": {}}}, "would keep .* moving"),
        ({"unchecked": [A]}, "is a command channel"),
        ({"cautious": {"scale": {P: 0.5}}}, "not a command channel"),
        ({"regret": {"task_error": {A: 1}}}, "not a state channel"),
        ({"verdict_timeout": 0.01}, "two periods"),
    ],
)
def test_contradictory_settings_raise_a_specific_error(settings, message):
    with pytest.raises(ValidationError, match=message):
        make_profile(**settings)


@pytest.mark.parametrize("exclude_unset", [True, False])
def test_guard_settings_round_trip_through_json(exclude_unset):
    profile = make_profile(contingency={**BACKUP, "last_resort": DAMP})
    assert (
        Profile.model_validate(profile.model_dump(mode="json", exclude_unset=exclude_unset))
        == profile
    )


@pytest.mark.parametrize(
    ("name", "topic"),
    [("nav2_base", "/cmd_vel"), ("ros2_control_arm", "/forward_position_controller/commands")],
)
def test_example_profile_loads_and_constructs_a_gate(name, topic):
    profile = load_profile(CONFIG_DIRECTORY / f"{name}.yaml")
    assert get_command_topic(profile) == topic
    assert GateHarness(profile).gate.mode == "waiting"
