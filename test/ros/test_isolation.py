import os

from ood_monitor.ros.isolation import make_isolated_environment


def test_each_isolated_environment_has_its_own_domain_on_loopback(monkeypatch):
    monkeypatch.setenv("ROS_AUTOMATIC_DISCOVERY_RANGE", "SUBNET")
    monkeypatch.setenv("ROS_STATIC_PEERS", "robot.invalid")
    environments = [make_isolated_environment() for _ in range(3)]
    assert len({environment["ROS_DOMAIN_ID"] for environment in [os.environ, *environments]}) == 4
    assert environments[0]["ROS_AUTOMATIC_DISCOVERY_RANGE"] == "LOCALHOST"
    assert not environments[0]["ROS_STATIC_PEERS"]
    assert environments[0]["PATH"] == os.environ["PATH"]
