from array import array
from types import SimpleNamespace as Message

import numpy as np
import pytest

from ood_monitor.errors import InputError
from ood_monitor.signals.fields import FieldReader, list_fields, split_channel, write_fields


def make_joint_state(names, positions):
    return Message(name=names, position=array("d", positions), effort=array("d"))


def test_channel_is_split_at_the_longest_matching_topic():
    topics = ["/odom", "/odom/filtered", "/od"]
    assert split_channel("/odom/filtered/twist/x", topics) == ("/odom/filtered", "twist/x")
    assert split_channel("/odom/twist/x", topics) == ("/odom", "twist/x")


def test_a_plain_column_has_no_topic():
    with pytest.raises(InputError, match="speed"):
        split_channel("speed", ["*", "/odom"])


def test_reader_resolves_nested_fields_and_array_indices():
    message = Message(a=Message(x=1.0, y=2), data=np.array([5.0, 6.0]), text="7", flag=b"\x03")
    assert list(FieldReader(["a/y", "a/x"])(message)) == [2, 1.0]
    paths = ["data/1", "data[0]", "data.1", "flag", "data/2", "data", "a", "text", "nothing"]
    assert FieldReader(paths)(message) == [6, 5, 6, 3, None, None, None, None, None]


def test_joints_are_found_by_name_in_any_order_and_may_be_absent():
    reader = FieldReader(["arm/1/position", "arm/position", "arm/effort"])
    assert reader(make_joint_state(["arm", "arm/1"], [1, 2])) == [2, 1, None]
    assert reader(make_joint_state(["arm/1", "arm"], [1, 2])) == [1, 2, None]
    assert reader(make_joint_state(["gripper"], [9])) == [None, None, None]
    assert reader(make_joint_state(["arm", "arm/1"], [1])) == [None, 1, None]


def test_trajectory_is_read_at_its_last_point():
    points = [Message(positions=[0.0, 0.0]), Message(positions=[1.0, 2.0])]
    reader = FieldReader(["b/positions"])
    assert reader(Message(joint_names=["a", "b"], points=points)) == [2]
    assert reader(Message(joint_names=["a", "b"], points=[])) == [None]


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (make_joint_state(["a/1", "b"], [1, 2]), {"a/1/position": 1, "b/position": 2}),
        (Message(joint_names=["a"], actual=Message(positions=[3])), {"a/actual/positions": 3}),
        (Message(name=["box"], pose=[Message(x=4)]), {"box/pose/x": 4}),
        (Message(joint_names=["a"], points=[Message(positions=[5])]), {"a/positions": 5}),
        (Message(short=[6], long=[0] * 9, text="x"), {"short/0": 6}),
    ],
)
def test_every_listed_field_can_be_read(message, expected):
    paths = list(list_fields(message, max_array_length=8))
    assert dict(zip(paths, FieldReader(paths)(message), strict=True)) == expected


def test_writing_keeps_types_and_grows_arrays():
    message = Message(name=["a", "b"], position=array("d"), mode=0, on=False, gain=0.0)
    write_fields(message, ["a/position", "mode", "on", "gain"], np.array([1.5, 2.0, 1.0, 3.0]))
    assert list(message.position) == [1.5, 0]
    written_values = [message.mode, message.on, message.gain]
    assert [(type(value), value) for value in written_values] == [
        (int, 2),
        (bool, True),
        (float, 3.0),
    ]
