import pytest
from rcl_interfaces.srv import SetParameters
from rclpy.serialization import deserialize_message, serialize_message
from sensor_msgs.msg import Imu
from std_msgs.msg import UInt8
from std_srvs.srv import SetBool

from ood_monitor.errors import InputError
from ood_monitor.ros.requests import build_message


def test_nested_fields_and_arrays_are_converted_to_ros_types():
    value = {"type": 3, "double_value": 2, "byte_array_value": [7], "double_array_value": [1, 2.5]}
    fields = {"parameters": [{"name": "speed", "value": value}]}
    request = build_message(SetParameters.Request, fields, "it")
    [sent] = deserialize_message(serialize_message(request), SetParameters.Request).parameters
    assert (sent.name, sent.value.double_value) == ("speed", 2.0)
    assert sent.value.byte_array_value == [b"\x07"]
    assert list(sent.value.double_array_value) == [1.0, 2.5]


@pytest.mark.parametrize(
    ("message_class", "fields", "expected_error"),
    [
        (SetBool.Request, {"date": True}, "no field 'date'; it has data"),
        (SetBool.Request, {"data": "maybe"}, "it.data must be a boolean"),
        (UInt8, {"data": 256}, "must be a uint8"),
        (UInt8, {"data": 1.5}, "must be a uint8"),
        (Imu, {"orientation": 1}, "it.orientation must be a mapping"),
        (Imu, {"orientation_covariance": [1, 2]}, r"must be a double\[9\]"),
        (SetParameters.Request, {"parameters": "speed"}, "must be a sequence"),
    ],
)
def test_an_invalid_field_is_named_in_the_error(message_class, fields, expected_error):
    with pytest.raises(InputError, match=expected_error):
        build_message(message_class, fields, "it")
