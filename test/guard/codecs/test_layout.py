"""Every number in a message is found, and messages that differ in shape never share a key."""

from types import SimpleNamespace

import pytest

from ood_monitor.guard.codecs.layout import create_number_reader, iter_numeric_fields

geometry = pytest.importorskip("geometry_msgs.msg")
sensor = pytest.importorskip("sensor_msgs.msg")


def test_a_fixed_shape_message_has_an_empty_shape_key():
    twist = geometry.Twist(angular=geometry.Vector3(z=2.0))
    assert create_number_reader(twist)(twist) == ((0, 0, 0, 0, 0, 2), ())


def test_the_shape_key_identifies_the_array_of_each_number():
    read_numbers = create_number_reader(sensor.JointState())
    assert read_numbers(sensor.JointState(position=[1.0])) == ([1], (1, 1, 1))
    assert read_numbers(sensor.JointState(velocity=[1.0])) == ([1], (0, 1, 1))


@pytest.mark.parametrize(
    ("field_type", "value", "expected_key"), [("octet", b"\x07", ("a", "b")), ("uint8", 7, ())]
)
def test_byte_fields_are_read_as_numbers(field_type, value, expected_key):
    message = SimpleNamespace(
        a=value, b=value, get_fields_and_field_types=lambda: {"a": field_type, "b": field_type}
    )
    numbers, actual_key = create_number_reader(message)(message)
    assert (list(numbers), actual_key) == ([7, 7], expected_key)


def test_a_field_records_its_enclosing_variable_length_array():
    cloud = sensor.PointCloud(
        points=[geometry.Point32()], channels=[sensor.ChannelFloat32(values=[2.0])]
    )
    assert list(iter_numeric_fields(cloud))[2:] == [
        ("points/0/z", 0, "points"),
        ("channels/0/values/0", 2, "channels/0/values"),
    ]
    assert next(iter_numeric_fields(geometry.Vector3())) == ("x", 0, "")
