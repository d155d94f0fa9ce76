import math
from unittest import mock

import pytest
from support.gate import (
    FIRST_STEP,
    CeilingVeto,
    GateHarness,
    P,
    Q,
    make_envelope,
    make_position_channel,
    make_profile,
    match_commands,
)
from support.gate_messages import NOW, get_invalid_command_cause, start_message_harness

from ood_monitor.errors import InputError
from ood_monitor.guard.codecs import by_field, create_message_codec, get_command_topic
from ood_monitor.model.envelope import CommandChannelModel
from ood_monitor.protocol.heartbeat import GateHeartbeat

geometry = pytest.importorskip("geometry_msgs.msg")
sensor = pytest.importorskip("sensor_msgs.msg")
std = pytest.importorskip("std_msgs.msg")

NAN = math.nan
BASE_CHANNELS = {"linear/x": {"max": 1}, "angular/z": {}}
ARRAY_CHANNELS = {"data/0": {"max": 1}, "data/1": {}}
ARM_CHANNELS = {"arm/a/position": {"max": 2}, "b/position": {}}
HOLD = {"kind": "hold", "measured": {"/cmd/arm/a/position": P, "/cmd/b/position": Q}}


def make_twist(x=0.0, y=0.0, yaw_rate=0.0):
    return geometry.Twist(linear=geometry.Vector3(x=x, y=y), angular=geometry.Vector3(z=yaw_rate))


def make_array(*data):
    return std.Float64MultiArray(data=list(map(float, data)))


def make_joint_state(names, **arrays):
    floats = {field: list(map(float, values)) for field, values in arrays.items()}
    return sensor.JointState(name=names, **floats)


def start_arm_harness():
    """Return a harness for two position-commanded joints, with a `hold` contingency."""
    return start_message_harness(sensor.JointState, ARM_CHANNELS, (0.1, 0.2), contingency=HOLD)


@pytest.mark.parametrize(
    ("channels", "message"),
    [
        (BASE_CHANNELS, make_twist(0.5, yaw_rate=1.0)),
        (ARRAY_CHANNELS, make_array(1, 2)),
        ({"data[0]": {}, "data[1]": {}}, make_array(1, 2)),
        ({"data": {}}, std.Float64(data=3.0)),
        ({"data": {}}, std.Byte(data=b"\x07")),
        (
            {"a/velocity": {}, "b/velocity": {}},
            make_joint_state(["b", "a"], velocity=[1, 2], effort=[0, 0]),
        ),
        ({"pose/position/x": {}}, geometry.PoseStamped()),
        ({"axes/0": {}, "buttons/0": {}}, sensor.Joy(axes=[0.5], buttons=[1])),
        ({"covariance/1": {}}, geometry.TwistWithCovariance(covariance=[0.0, 1.0] + [0.0] * 34)),
    ],
)
def test_a_valid_message_is_forwarded_unchanged_and_a_stop_has_the_same_type(channels, message):
    harness = start_message_harness(type(message), channels)
    for _ in range(2):
        (sent,) = harness.step(message)
        assert sent is message
    assert type(harness.latch_with_alarm()[0]) is type(message)
    assert not harness.samples[-1].intervened[0]


def test_an_undeclared_twist_axis_is_zeroed():
    harness = start_message_harness(geometry.Twist, BASE_CHANNELS)
    assert harness.step(make_twist(0.5, y=1e6)) == [make_twist(0.5)]
    assert "linear/y is 1e+06" in str(harness.notices[0])
    assert "linear/y is nan" in get_invalid_command_cause(harness, make_twist(y=math.nan))


def test_an_unchecked_field_passes_if_it_is_finite():
    harness = start_message_harness(geometry.Twist, BASE_CHANNELS, unchecked=["/cmd/linear/y"])
    assert harness.step(make_twist(y=2.0)) == [make_twist(y=2.0)]
    assert "linear/y is inf" in get_invalid_command_cause(harness, make_twist(y=math.inf))


def test_own_commands_are_stamped_now_and_a_changed_request_keeps_its_stamp():
    harness = start_message_harness(geometry.TwistStamped, {"twist/linear/x": {"max": 1}})
    request = geometry.TwistStamped(twist=make_twist(5.0))
    request.header.stamp.sec, request.header.frame_id = 3, "base_link"
    assert harness.step(request) == [
        geometry.TwistStamped(header=request.header, twist=make_twist(1.0))
    ]
    assert request.twist == make_twist(5.0)
    stop = harness.latch_with_alarm()[0]
    assert (stop.header.stamp, stop.header.frame_id, stop.twist) == (NOW, "base_link", make_twist())


@pytest.mark.parametrize(
    ("data", "cause"),
    [((), "no data/0"), ((1,), "too short"), ((1, 2, 0), "too long"), ((1, math.nan), "1 is nan")],
)
def test_an_array_of_another_length_or_with_nan_is_invalid(data, cause):
    harness = start_message_harness(std.Float64MultiArray, ARRAY_CHANNELS)
    assert cause in get_invalid_command_cause(harness, make_array(*data))
    assert harness.sent[-1] == make_array(0, 0)


def test_a_clamped_array_keeps_its_layout_and_its_unchecked_elements():
    harness = start_message_harness(
        std.Float64MultiArray, ARRAY_CHANNELS, unchecked=["/cmd/data/2"]
    )
    request = make_array(5, 2, 3)
    request.layout.dim = [std.MultiArrayDimension(label="wheels", size=3)]
    (sent,) = harness.step(request)
    assert (list(sent.data), sent.layout) == ([1, 2, 3], request.layout)
    assert harness.latch_with_alarm()[0] == make_array(0, 0, 0)


def test_another_type_may_not_set_a_field_that_is_not_a_channel():
    harness = start_message_harness(geometry.Vector3, {"x": {}})
    assert "y is 2 and is not under" in get_invalid_command_cause(harness, geometry.Vector3(y=2.0))


def test_numbers_in_an_array_of_messages_are_checked():
    harness = start_message_harness(Motors, {"motors/0/x": {}})
    harness.step(Motors())
    assert "motors/1/z is nan" in get_invalid_command_cause(harness, Motors(math.nan))


class Motors:
    """A message with an array of messages, like a legged robot's low-level command."""

    def __init__(self, z=0.0):
        self.motors = [geometry.Vector3(), geometry.Vector3(z=z)]

    def get_fields_and_field_types(self):
        return {"motors": "geometry_msgs/Vector3[2]"}


def test_joints_are_limited_by_name_in_any_order():
    assert start_arm_harness().step(make_joint_state(["b", "arm/a"], position=[5, 5])) == [
        make_joint_state(["b", "arm/a"], position=[5, 2])
    ]


def test_a_partial_command_leaves_the_other_joints_as_they_are():
    harness = start_arm_harness()
    first, second = (
        make_joint_state(["b"], position=[1]),
        make_joint_state(["arm/a"], position=[1.5]),
    )
    assert harness.step(first) + harness.step(second) == [first, second]
    harness.step()
    assert harness.samples[-1].applied.tolist() == [[1.5, 1]]
    assert harness.step(make_joint_state(["arm/a"], position=[9])) == [
        make_joint_state(["arm/a", "b"], position=[2, 1])
    ]


def test_partial_commands_wait_until_every_joint_is_known():
    harness = start_message_harness(
        sensor.JointState, ARM_CHANNELS, contingency="hold", operator={"topic": "/joy"}
    )
    assert harness.step(operator=make_joint_state(["b"], position=[1])) == []
    assert harness.step(make_joint_state(["b"], position=[1])) == []
    assert harness.step(make_joint_state(["arm/a"], position=[2])) == [
        make_joint_state(["arm/a", "b"], position=[2, 1])
    ]


def test_the_veto_may_change_a_joint_that_a_partial_command_leaves_out():
    harness = start_message_harness(
        sensor.JointState, ARM_CHANNELS, (1.5, 0), CeilingVeto(), contingency=HOLD
    )
    assert harness.step(make_joint_state(["b"], position=[3])) == [
        make_joint_state(["arm/a", "b"], position=[1, 3])
    ]


def test_a_wheel_omitted_from_commands_times_out_to_zero():
    harness = start_message_harness(sensor.JointState, {"a/velocity": {}, "b/velocity": {}})
    harness.step(make_joint_state(["a", "b"], velocity=[1, 1]))
    only_a = make_joint_state(["a"], velocity=[1])
    others = [sent for sent in harness.run(1, only_a) if sent is not only_a]
    assert others == [make_joint_state(["a", "b"], velocity=[1, 0])]


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (make_joint_state(["b", "c"], position=[0, 0]), "the joint c"),
        (make_joint_state(["b", "b"], position=[0, 9]), "twice"),
        (make_joint_state(["b"], position=[0, 0]), "position has 2"),
        (make_joint_state(["b"], position=[0], effort=[50]), "b/effort is 50"),
        (make_joint_state(["b"], position=[0], velocity=[math.inf]), "b/velocity is inf"),
        (make_joint_state([], position=[0, 0]), "no arm/a/position"),
        (make_joint_state(["b"]), "no arm/a/position"),
    ],
)
def test_a_malformed_joint_command_is_invalid(message, cause):
    harness = start_arm_harness()
    assert cause in get_invalid_command_cause(harness, message)
    assert list(harness.sent[-1].position) == [0.1, 0.2]


def test_an_undeclared_zero_position_is_invalid_in_a_velocity_command():
    harness = start_message_harness(sensor.JointState, {"a/velocity": {}})
    assert "a/position" in get_invalid_command_cause(
        harness, make_joint_state(["a"], velocity=[1], position=[0])
    )


def test_the_layout_cache_is_bounded(monkeypatch):
    monkeypatch.setattr("ood_monitor.guard.codecs.by_field.MAX_CACHED_LAYOUT_COUNT", 2)
    harness = start_arm_harness()
    for names in ["b"], ["arm/a"], ["b", "arm/a"], ["arm/a", "b"]:
        assert harness.step(make_joint_state(names, position=[0] * len(names)))
    assert len(harness.gate._arbiter._codec._layouts) <= 2


@pytest.mark.parametrize(
    ("message_type", "path"),
    [
        (geometry.Twist, "linear/w"),
        (std.Float64MultiArray, "data/3"),
        (geometry.Polygon, "points/0/x"),
    ],
)
def test_channels_that_cannot_build_a_message_are_rejected_at_startup(message_type, path):
    with pytest.raises(InputError, match=f"channels /cmd/{path}, /cmd/other: check"):
        start_message_harness(message_type, {path: {}, "other": {}})
    with pytest.raises(InputError, match=path):
        start_message_harness(message_type, {path: {}})


def test_a_gate_rejects_several_command_topics():
    assert get_command_topic(make_profile()) == "/cmd"
    assert get_command_topic(make_profile({}, contingency=None)) is None
    with pytest.raises(InputError, match=r"/cmd and /imu: train a model for each$"):
        get_command_topic(make_profile({"/cmd/x": {}, "/imu/x": {}}))


class SetPoint:
    """A message shaped like PX4's set point, in which NaN means unused and zero is a target."""

    def __init__(self, **fields):
        self.timestamp = 0
        self.position, self.velocity = [0.0] * 3, [0.0] * 3
        self.yaw = self.yawspeed = self.max_speed = 0.0
        vars(self).update(fields)

    def get_fields_and_field_types(self):
        arrays = dict.fromkeys(["position", "velocity"], "float[3]")
        return {
            "timestamp": "uint64",
            **arrays,
            "yaw": "float",
            "yawspeed": "float",
            "max_speed": "float",
        }


def make_set_point(velocity=(1.0, 2.0, NAN), **fields):
    """Return a velocity set point whose position and yaw are marked unused with NaN."""
    return SetPoint(**{"position": [NAN] * 3, "velocity": list(velocity), "yaw": NAN} | fields)


def start_drone_harness(*unchecked):
    """Return a harness that guards SetPoint velocities, with the given unchecked field paths."""
    channels = {"velocity/0": {"max": 3}, "velocity/1": {}}
    return start_message_harness(
        SetPoint, channels, unchecked=[f"/cmd/{path}" for path in unchecked]
    )


def has_equal_fields(sent, expected):
    """Return whether two set points are equal, treating NaN as equal to NaN."""
    return repr(vars(sent)) == repr(vars(expected))


def test_a_stop_and_a_limited_command_leave_unused_fields_unused():
    harness, message = start_drone_harness(), make_set_point()
    assert harness.step(message) == [message]
    assert has_equal_fields(
        harness.step(make_set_point((9.0, 2.0, NAN)))[0], make_set_point((3.0, 2.0, NAN))
    )
    assert has_equal_fields(harness.latch_with_alarm()[0], make_set_point((0.0, 0.0, NAN)))


def test_a_stop_keeps_the_latest_targets_and_limits_and_zeroes_motion_fields():
    harness = start_drone_harness("yaw", "yawspeed", "max_speed", "velocity/2", "position/2")
    retained_fields = {"position": [NAN, NAN, -5.0], "yaw": 0.0, "max_speed": 4.0}
    harness.step(make_set_point((1.0, 2.0, 3.0), **retained_fields | {"yaw": 1.5}))
    harness.step(make_set_point((1.0, 2.0, 3.0), yawspeed=0.5, **retained_fields))
    assert has_equal_fields(
        harness.latch_with_alarm()[0], make_set_point((0.0, 0.0, 0.0), **retained_fields)
    )


def test_no_set_point_is_sent_until_message_defaults_are_learned():
    harness = start_drone_harness()
    assert harness.latch_with_alarm() == []
    assert has_equal_fields(harness.step(make_set_point())[0], make_set_point((0.0, 0.0, NAN)))


def test_the_monitor_builds_a_stop_from_the_message_defaults_in_a_heartbeat():
    profile = make_profile({"/cmd/velocity/0": {}, "/cmd/velocity/1": {}})
    gate_codec, monitor_codec = (create_message_codec(profile, SetPoint, None) for _ in range(2))
    gate_codec.decode_message(make_set_point())
    monitor_codec.message_defaults.update(
        GateHeartbeat.decode(
            GateHeartbeat(True, habits=gate_codec.message_defaults).encode()
        ).habits
    )
    assert has_equal_fields(monitor_codec.build_message([0, 0]), make_set_point((0.0, 0.0, NAN)))


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (make_set_point(position=[0.0, NAN, NAN]), "position/0 is 0 and is not under"),
        (make_set_point(yaw=math.inf), "yaw is inf"),
        (make_set_point(yawspeed=NAN), "yawspeed is nan"),
        (make_set_point(yawspeed=1.0), "yawspeed is 1 and is not under"),
        (make_set_point((NAN, 2.0, NAN)), "velocity/0 is nan"),
    ],
)
def test_a_field_that_changes_its_use_is_invalid_and_leaves_the_defaults_unchanged(message, cause):
    harness = start_drone_harness()
    harness.step(make_set_point())
    assert cause in get_invalid_command_cause(harness, message)
    assert has_equal_fields(harness.sent[-1], make_set_point((0.0, 0.0, NAN)))


def test_hold_repeats_the_rest_of_its_array():
    harness = start_message_harness(
        std.Float64MultiArray, ARRAY_CHANNELS, contingency="hold", unchecked=["/cmd/data/2"]
    )
    harness.step(make_array(1, 2, 3))
    assert harness.latch_with_alarm()[0] == make_array(1, 2, 3)


@pytest.mark.parametrize("effort", [[], [0], [5]])
def test_a_stop_is_sent_whether_or_not_the_controller_fills_an_unchecked_array(effort):
    harness = start_message_harness(
        sensor.JointState, {"a/velocity": {}}, unchecked=["/cmd/a/effort"]
    )
    harness.step(make_joint_state(["a"], velocity=[1], effort=effort))
    assert harness.latch_with_alarm()[0] == sensor.JointState(
        header=std.Header(stamp=NOW), name=["a"], velocity=[0.0]
    )


def test_a_stamped_twist_stop_needs_no_learned_defaults():
    harness = start_message_harness(geometry.TwistStamped, {"twist/linear/x": {}})
    assert harness.latch_with_alarm()[0] == geometry.TwistStamped(header=std.Header(stamp=NOW))
    harness.reset()
    assert harness.step(geometry.TwistStamped(twist=make_twist(1.0, 2.0)))[-1].twist == make_twist(
        1.0
    )


def test_limiting_does_not_mutate_the_request():
    request = make_array(5, 2)
    assert start_message_harness(std.Float64MultiArray, ARRAY_CHANNELS).step(request) == [
        make_array(1, 2)
    ]
    assert request == make_array(5, 2)


def test_a_velocity_message_does_not_reuse_a_cached_position_layout():
    harness = start_arm_harness()
    harness.step(make_joint_state(["b"], position=[1]))
    assert "no arm/a/position" in get_invalid_command_cause(
        harness, make_joint_state(["b"], velocity=[1])
    )


def test_a_layout_is_computed_once_per_shape():
    harness = start_arm_harness()
    with mock.patch.object(
        by_field, "iter_numeric_fields", wraps=by_field.iter_numeric_fields
    ) as spy:
        assert len(harness.run(0.1, make_joint_state(["b"], position=[1]))) == 5
    assert spy.call_count == 1


@pytest.mark.parametrize("joint", ["arm/rate", "limit"])
def test_joint_names_do_not_affect_motion_field_classification(joint):
    unchecked = [f"/cmd/{joint}/position", f"/cmd/{joint}/effort"]
    harness = start_message_harness(
        sensor.JointState, {f"{joint}/velocity": {}}, unchecked=unchecked
    )
    for position in 3, 0:
        harness.step(make_joint_state([joint], position=[position], velocity=[1], effort=[5]))
        stop = harness.run(0.22)[-1]
        assert [list(stop.position), list(stop.velocity), list(stop.effort)] == [
            [position],
            [0],
            [],
        ]


def test_a_stop_repeats_nan_arrays_and_zeros_that_override_a_type_default():
    harness = start_message_harness(sensor.JointState, {"a/velocity": {}})
    harness.step(make_joint_state(["a"], velocity=[1], effort=[NAN]))
    assert math.isnan(harness.latch_with_alarm()[0].effort[0])
    harness = start_message_harness(geometry.Quaternion, {"x": {}})
    harness.step(geometry.Quaternion(x=1.0, w=0.0))
    assert harness.latch_with_alarm()[0] == geometry.Quaternion(w=0.0)


def test_an_array_of_zeros_is_not_repeated():
    harness = start_message_harness(sensor.JointState, ARM_CHANNELS, contingency="hold")
    harness.step(make_joint_state(["arm/a", "b"], position=[1, 1], velocity=[0, 0]))
    assert list(harness.latch_with_alarm()[0].velocity) == []


def test_zeros_may_fill_an_array_that_has_no_channel():
    harness, message = (
        start_message_harness(sensor.Joy, {"axes/0": {}}),
        sensor.Joy(axes=[0.5], buttons=[0]),
    )
    assert harness.step(message) == [message]


def test_an_unchecked_element_of_a_nested_array_is_held_with_the_rest():
    message_type = geometry.TwistWithCovarianceStamped
    harness = start_message_harness(
        message_type,
        {"twist/covariance/0": {}},
        contingency="hold",
        unchecked=["/cmd/twist/covariance/1"],
    )
    message = message_type()
    message.twist.covariance[:2] = 1, 2
    harness.step(message)
    assert list(harness.latch_with_alarm()[0].twist.covariance[:2]) == [1, 2]


def test_a_partial_command_is_rate_limited_while_the_other_joint_continues():
    channels = {path: {"max_rate": 1} for path in ARM_CHANNELS}
    harness = start_message_harness(sensor.JointState, channels, (1, 1), contingency=HOLD)
    sent = harness.step(make_joint_state(["b"], position=[2])) + harness.step(
        make_joint_state(["arm/a"], position=[0])
    )
    # The joints are 1 and 0.98 from their requests, and move in a straight line.
    assert [list(message.position) for message in sent] == match_commands(
        [1, 1.02], [0.98, 1.02 + 0.02 * 0.98]
    )


def test_an_unmeasured_joint_starts_from_its_last_request():
    profile = make_profile({f"/cmd/{path}": {} for path in ARM_CHANNELS}, contingency="hold")
    codec = create_message_codec(profile, sensor.JointState, lambda: NOW)
    harness = GateHarness(
        profile,
        envelope=make_envelope(make_position_channel(0), CommandChannelModel(kind="position")),
        codec=codec,
    )
    harness.state = [1, 1]
    harness.step(make_joint_state(["b"], position=[5]), monitor=False)
    assert [
        list(harness.step(make_joint_state(["arm/a"], position=[2]))[0].position)
    ] == match_commands([1 + FIRST_STEP, 5])


def test_a_partial_command_does_not_start_from_a_reading_that_jumped():
    harness = start_message_harness(
        sensor.JointState,
        ARM_CHANNELS,
        (1, 1),
        envelope=make_envelope(make_position_channel(0), make_position_channel(1)),
        contingency=HOLD,
    )
    harness.state = [1.7, 1]
    harness.run(0.6)
    assert harness.step(make_joint_state(["b"], position=[2])) == []


def test_a_stop_zeroes_an_unchecked_component_of_a_motion_vector():
    harness = start_message_harness(geometry.Wrench, {"force/x": {}}, unchecked=["/cmd/force/y"])
    harness.step(geometry.Wrench(force=geometry.Vector3(x=1.0, y=2.0)))
    assert harness.latch_with_alarm()[0] == geometry.Wrench()


def test_joints_addressed_by_index_get_no_names():
    harness = start_message_harness(sensor.JointState, {"velocity/0": {}})
    harness.step(make_joint_state([], velocity=[1]))
    stop = harness.latch_with_alarm()[0]
    assert (stop.name, list(stop.velocity)) == ([], [0])


def test_partial_command_continues_the_motion_of_the_joint_that_it_names():
    envelope = make_envelope(make_position_channel(0), make_position_channel(1))
    harness = start_message_harness(
        sensor.JointState, ARM_CHANNELS, (1, 1), envelope=envelope, contingency=HOLD
    )
    sent = harness.run(0.04, make_joint_state(["b"], position=[2]))
    assert [list(message.position) for message in sent] == match_commands(
        [1, 1 + FIRST_STEP], [1, 1 + 3 * FIRST_STEP]
    )
