"""A contingency that the recordings contradict is refused."""

import pytest
from support.gate import (
    HOLD,
    A,
    B,
    GateHarness,
    P,
    Q,
    make_envelope,
    make_position_channel,
    make_profile,
    make_velocity_channel,
)

from ood_monitor.errors import InputError
from ood_monitor.guard.commands.channel_models import (
    check_command_settings,
    find_joint_indices,
    resolve_channel_models,
)
from ood_monitor.model.envelope import CommandChannelModel

DAMP = {"kind": "damp", "measured": {A: P, B: Q}, "gain": 1}
BACKUP = {"kind": "backup", "topic": "/backup", "last_resort": "stop"}
MIXED = {"kind": "hold", "measured": {B: Q}, "values": {A: 0}}
TO_ZERO = "would drive {} to 0: the recordings show a position; use `hold`"


@pytest.mark.parametrize(
    ("contingency", "channel_models", "problem"),
    [
        ("stop", [CommandChannelModel(), make_position_channel(1)], "`stop` " + TO_ZERO.format(B)),
        (
            BACKUP,
            [make_position_channel(0), make_position_channel(1)],
            "`stop` " + TO_ZERO.format(A),
        ),
        (DAMP, [make_velocity_channel(), make_position_channel(1)], "`damp` " + TO_ZERO.format(B)),
        (
            "stop",
            [make_velocity_channel(), make_position_channel(1, low=0.5)],
            "`stop` " + TO_ZERO.format(B),
        ),
        (
            "stop",
            [make_velocity_channel(), make_position_channel(1, high=-0.5)],
            "`stop` " + TO_ZERO.format(B),
        ),
        (
            "hold",
            [make_position_channel(0), make_velocity_channel()],
            f"`hold` would keep {B} moving: the recordings show a velocity; use `stop`",
        ),
        (
            HOLD,
            [make_position_channel(1), make_position_channel(0)],
            f"{A} is measured by {Q} in the recordings, not by {P}",
        ),
        (
            MIXED,
            [make_velocity_channel(), make_position_channel(0)],
            f"{B} is measured by {P} in the recordings, not by {Q}",
        ),
    ],
)
def test_a_contingency_that_would_move_the_robot_is_refused_except_in_shadow(
    contingency, channel_models, problem
):
    profile, envelope = make_profile(contingency=contingency), make_envelope(*channel_models)
    with pytest.raises(InputError) as refusal:
        GateHarness(profile, envelope=envelope)
    assert str(refusal.value) == f"guard.contingency: {problem}"
    assert GateHarness(profile, envelope=envelope, shadow=True).start().sent == []


@pytest.mark.parametrize(
    ("contingency", "channel_models", "sent"),
    [
        ("stop", [make_velocity_channel(), make_velocity_channel()], [0, 0]),
        ("stop", [make_velocity_channel(), make_position_channel(1, low=0, high=0)], [0, 0]),
        ("hold", [make_position_channel(0), make_position_channel(1)], [0.1, 0.1]),
        (HOLD, [CommandChannelModel(), CommandChannelModel()], [0.1, 0.1]),
        (MIXED, [make_velocity_channel(), make_position_channel(1)], [0, 0.1]),
        (DAMP, [CommandChannelModel(feedback_index=1), CommandChannelModel()], [-0.1, -0.1]),
        (
            {"kind": "constant", "values": {A: 0.1, B: 0.1}},
            [make_position_channel(0), make_position_channel(1)],
            [0.1, 0.1],
        ),
    ],
)
def test_a_contingency_that_fits_the_recordings_is_sent(contingency, channel_models, sent):
    harness = GateHarness(
        make_profile(contingency=contingency), envelope=make_envelope(*channel_models)
    )
    harness.state = [0.1, 0.1]
    harness.start().step([0.1, 0.1])
    assert harness.latch_with_alarm()[0] == sent


def test_joints_of_a_mobile_manipulator_are_not_steering_angles():
    profile = make_profile({A: {}, B: {}, "/cmd/data/2": {}})
    with pytest.raises(InputError, match=TO_ZERO.format(B)):
        check_command_settings(
            profile,
            make_envelope(
                make_velocity_channel(), make_position_channel(0), make_position_channel(1)
            ),
        )
    assert (
        check_command_settings(
            make_profile(contingency=None),
            make_envelope(make_position_channel(0), make_velocity_channel()),
        )
        is None
    )


def test_a_held_channel_is_a_position_with_its_measurement_as_feedback():
    recorded_envelope = make_envelope(make_velocity_channel(), CommandChannelModel(max_rate=3))
    assert resolve_channel_models(make_profile(contingency=MIXED), recorded_envelope) == [
        make_velocity_channel(),
        CommandChannelModel(kind="position", feedback_index=1, position_index=1, max_rate=3),
    ]
    assert resolve_channel_models(
        make_profile(contingency="hold"),
        make_envelope(CommandChannelModel(feedback_index=1), CommandChannelModel()),
    ) == [
        CommandChannelModel(kind="position", feedback_index=1, position_index=1),
        CommandChannelModel(kind="position"),
    ]
    assert (
        resolve_channel_models(make_profile(), recorded_envelope)
        == recorded_envelope.command_channels
    )


JOINT, WHEEL = make_position_channel(0), make_velocity_channel()


@pytest.mark.parametrize(
    ("contingency", "channel_models", "expected"),
    [
        ("hold", [JOINT, CommandChannelModel(), JOINT, JOINT], [0, 2]),
        ("stop", [JOINT] * 4, []),
        (None, [WHEEL, WHEEL, JOINT, JOINT], []),
        (None, [WHEEL, CommandChannelModel(), JOINT, JOINT], [2]),
        ("hold", [WHEEL, WHEEL, JOINT, JOINT], [2]),
    ],
)
def test_joints_are_the_positions_that_neither_steer_nor_are_discrete(
    contingency, channel_models, expected
):
    command = {A: {}, B: {}, "/cmd/data/2": {}, "/cmd/data/3": {"values": [0, 1]}}
    assert (
        find_joint_indices(make_profile(command, contingency=contingency), channel_models)
        == expected
    )


def test_max_acceleration_is_rejected_for_a_channel_that_is_not_a_joint():
    envelope, limit = make_envelope(WHEEL, make_position_channel(1)), {"max_acceleration": 1}
    check_command_settings(make_profile({A: {}, B: limit}, contingency=MIXED), envelope)
    with pytest.raises(InputError) as error:
        check_command_settings(make_profile({A: limit, B: {}}, contingency=MIXED), envelope)
    assert str(error.value) == (
        f"command: {A} is not a joint's position, so it takes no max_acceleration; "
        "the acceleration limit of a velocity is its max_rate"
    )


@pytest.mark.parametrize("scale", [0.5, {B: 0.5}])
def test_cautious_scale_is_rejected_for_a_joint(scale):
    envelope = make_envelope(WHEEL, make_position_channel(1))
    check_command_settings(make_profile(contingency=MIXED, cautious={"scale": {A: 0.5}}), envelope)
    with pytest.raises(InputError) as error:
        check_command_settings(make_profile(contingency=MIXED, cautious={"scale": scale}), envelope)
    assert str(error.value) == (
        f"guard.cautious.scale: {B} is a position, so scaling it by 0.5 would move the joint; "
        "remove its scale"
    )
