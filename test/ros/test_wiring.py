"""Shadow, namespaces, sim time and the robot's other nodes, over real DDS."""

import itertools
import os
import time
from dataclasses import replace

from action_msgs.srv import CancelGoal
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from rclpy.qos import ReliabilityPolicy, qos_profile_sensor_data
from rclpy.time import Time
from rosgraph_msgs.msg import Clock
from std_msgs.msg import Bool, Float64MultiArray, String
from std_srvs.srv import SetBool
from support.rig import Rig, make_rig_settings, write_profile
from support.scenarios import build_run_command, define_scenario

from ood_monitor.model import load_model, save_model
from ood_monitor.profile import Profile
from ood_monitor.ros import topics
from ood_monitor.signals.samples import RESTART_COLUMN, TIME_COLUMN


@define_scenario
def test_shadow_mode_reports_without_acting_and_is_isolated_by_namespace(
    start_guard, probe, make_probe, rig_model, tmp_path, ros_home
):
    neighbor = make_probe()
    settings = make_rig_settings(contingency=None, locks=["/lock"])
    start_guard(rig_model, shadow=True, profile=write_profile(tmp_path, settings))
    start_guard(rig_model, namespace=neighbor.namespace)
    diagnostics = probe.record_topic(DiagnosticArray, topics.DIAGNOSTICS)
    rig, other_rig = Rig(probe, command_topic="effort"), Rig(neighbor)
    probe.wait_for_mode("active")
    other_rig.wait_until_forwarding()

    rig.fault = "NaN state"
    probe.wait_for_alert("state not finite")
    probe.wait_for_mode("latched")

    def get_diagnostic_levels():
        return {status.name: status.level for _, array in diagnostics[:] for status in array.status}

    expected = {
        f"{probe.namespace[1:]}/ood_gate: guard": DiagnosticStatus.ERROR,
        f"{neighbor.namespace[1:]}/ood_gate: guard": DiagnosticStatus.OK,
        f"{neighbor.namespace[1:]}/ood_monitor: detectors": DiagnosticStatus.OK,
    }
    probe.wait_until(lambda: expected.items() <= get_diagnostic_levels().items(), "diagnostics")
    other_rig.wait_until_forwarding()
    assert probe.node.count_publishers("effort") == 1
    assert probe.node.count_publishers("lock") == 0
    assert not list(ros_home.rglob("*.latch"))


@define_scenario
def test_a_latch_calls_services_without_blocking_and_the_operator_still_drives(
    start_guard, probe, rig_model, tmp_path
):
    pause = {"type": "std_srvs/srv/SetBool", "request": {"data": True}}
    settings = make_rig_settings(
        operator={"topic": "/joystick"},
        locks=["/lock"],
        cancel=["/navigate"],
        calls=[{"service": "/absent", **pause}, {"service": "/pause", **pause}],
    )
    requests = []

    def reject_request(request, response):
        requests.append(request)
        if isinstance(response, SetBool.Response):
            response.message = "busy"
        return response

    probe.node.create_service(SetBool, "pause", reject_request)
    probe.node.create_service(CancelGoal, "navigate/_action/cancel_goal", reject_request)
    locks = probe.record_topic(Bool, "lock")
    joystick = probe.node.create_publisher(Float64MultiArray, "joystick", 10)
    start_guard(rig_model, profile=write_profile(tmp_path, settings))
    rig = Rig(probe)
    rig.wait_until_forwarding()
    probe.wait_until(lambda: locks and not locks[-1].message.data, "an open lock")
    assert not requests

    rig.fault = "NaN state"
    probe.wait_for_alert("call failed", "/pause refused: busy")
    probe.wait_until(lambda: locks[-1].message.data, "a closed lock")
    probe.spinner.schedule_periodic(
        0.05, lambda: joystick.publish(Float64MultiArray(data=[0.1, 7.0]))
    )
    probe.wait_until(lambda: list(rig.received[-1].message.data) == [0.1, 1.0], "the operator")
    probe.wait_for_alert("call failed", "/absent has no server")
    assert sorted(requests, key=str) == [CancelGoal.Request(), SetBool.Request(data=True)]


@define_scenario
def test_missing_state_wrong_types_and_other_publishers_are_reported(start_guard, probe, rig_model):
    start_guard(rig_model)
    mistyped = probe.node.create_publisher(String, "joint_states", 1)
    probe.node.create_publisher(Float64MultiArray, "effort", 1)
    probe.wait_for_alert("wrong topic type", "joint_states as std_msgs/msg/String")
    probe.wait_for_alert("another publisher", f"{probe.namespace}/effort")
    probe.wait_for_alert("state missing", "joint_states")
    assert probe.mode == "waiting"

    probe.node.destroy_publisher(mistyped)
    Rig(probe).wait_until_forwarding()
    probe.node.create_publisher(Float64MultiArray, topics.SAMPLES, 1)
    probe.wait_for_alert("another gate", probe.node.get_fully_qualified_name())
    probe.wait_for_mode("latched")


@define_scenario
def test_a_model_from_a_table_finds_its_types_in_the_graph(start_guard, probe, rig_model, tmp_path):
    untyped_topics = {"*": {"timeout": 5}, "/effort/data": {"timeout": 5}}
    profile = Profile.model_validate(make_rig_settings() | {"topics": untyped_topics})
    save_model(replace(load_model(rig_model), profile=profile), tmp_path / "table.model")
    start_guard(tmp_path / "table.model")
    probe.wait_for_alert("/effort/data/0")
    probe.wait_for_mode("waiting")
    Rig(probe).wait_until_forwarding()


@define_scenario
def test_sim_time_may_pause_and_jump(start_guard, probe, rig_model, tmp_path):
    start_guard(
        rig_model, use_sim_time=True, profile=write_profile(tmp_path, make_rig_settings(timeout=2))
    )
    rig, clock = Rig(probe), probe.node.create_publisher(Clock, "/clock", 1)
    samples = probe.record_topic(Float64MultiArray, topics.SAMPLES)
    ticks, jumps = itertools.count(1000, 0.02), []

    def publish_clock():
        if rig.fault != "all silent":
            clock.publish(Clock(clock=Time(seconds=next(ticks) + sum(jumps)).to_msg()))

    def has_restart_near(sim_time):
        return any(
            message.data[RESTART_COLUMN] and abs(message.data[TIME_COLUMN] - sim_time) < 200
            for _, message in samples[:]
        )

    probe.spinner.schedule_periodic(0.02, publish_clock)
    rig.wait_until_forwarding()
    rig.fault = "all silent"
    probe.wait_for_alert("clock paused", since=time.monotonic())
    rig.clear_fault()
    rig.wait_until_forwarding()
    for jump in (-500, 3600):
        jumps.append(jump)
        probe.wait_until(lambda: has_restart_near(1000 + sum(jumps)), "a restart after the jump")
        rig.wait_until_forwarding()
    assert "latched" not in [received.message.data for received in probe.modes]
    rig.fault = "sensor silent"
    probe.wait_for_alert("state stale")
    probe.wait_for_mode("latched")


def test_commands_are_reliable_where_they_can_be_and_ros_home_may_be_read_only(
    start_process, probe, rig_model, monkeypatch
):
    monkeypatch.setenv("ROS_HOME", f"/proc/read_only_{os.getpid()}")
    start_process(build_run_command(rig_model, namespace=probe.namespace))
    rig = Rig(probe)
    rig.wait_until_forwarding()

    def get_subscription_reliabilities():
        endpoints = probe.node.get_subscriptions_info_by_topic(f"{probe.namespace}/effort_request")
        return [endpoint.qos_profile.reliability for endpoint in endpoints]

    assert get_subscription_reliabilities() == [ReliabilityPolicy.RELIABLE]
    rig.fault = "controller silent"
    best_effort_publisher = probe.node.create_publisher(
        Float64MultiArray, "effort_request", qos_profile_sensor_data
    )
    probe.spinner.schedule_periodic(
        0.02, lambda: best_effort_publisher.publish(Float64MultiArray(data=[0.125, 0.25]))
    )
    probe.wait_until(lambda: list(rig.received[-1].message.data) == [0.125, 0.25])
