import pytest

from ood_monitor.errors import InputError
from ood_monitor.ros.topics import load_interface, resolve_topic


@pytest.mark.parametrize(
    ("namespace", "recorded", "expected"),
    [
        ("/", "/odom", "/odom"),
        ("/left", "/odom", "/left/odom"),
        ("/left", "odom", "/left/odom"),
        ("/left", "/left/odom", "/left/odom"),
        ("/left", "/leftover/odom", "/left/leftover/odom"),
    ],
)
def test_recorded_names_resolve_in_the_node_namespace(make_probe, namespace, recorded, expected):
    assert resolve_topic(make_probe(namespace).node, recorded) == expected


def test_an_invalid_ros_name_is_rejected(probe):
    with pytest.raises(InputError, match="'/cmd vel' in the profile is not a ROS name"):
        resolve_topic(probe.node, "/cmd vel")


@pytest.mark.parametrize("name", ["no_msgs/msg/Twist", "std_msgs/msg/Twist", "Twist", "/", "../x"])
def test_an_uninstalled_type_is_rejected(name):
    with pytest.raises(InputError, match="isn't installed"):
        load_interface(name)
