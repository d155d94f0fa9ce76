"""An action server behind the gate, with rclpy's own server and client, over real DDS."""

import threading
import time
from pathlib import Path

import numpy as np
import pytest
from action_msgs.msg import GoalStatus
from builtin_interfaces.msg import Duration
from rclpy.action import ActionClient, ActionServer, CancelResponse
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.task import Future
from sensor_msgs.msg import JointState
from support.scenarios import define_scenario
from trajectory_msgs.msg import JointTrajectory, JointTrajectoryPoint

from ood_monitor.model import save_model
from ood_monitor.profile import Profile
from ood_monitor.signals.samples import Samples

Fibonacci = pytest.importorskip("test_msgs.action").Fibonacci
MEASURED, REFERENCE = "/joint_states/joint0/position", "/arm/reference/joint0/position"
NOISE = 0.002


@pytest.fixture
def model(tmp_path, monkeypatch):
    from ood_monitor.training.train import train_model

    topic = {"type": "sensor_msgs/msg/JointState", "rate": 50, "timeout": 5}
    profile = Profile(
        rate=50,
        state={MEASURED: {"max": 1.5}},
        command={REFERENCE: {}},
        topics={"/joint_states": topic, "/arm/reference": topic},
        guard={
            "action": {"name": "/arm/follow", "type": "test_msgs/action/Fibonacci"},
            "contingency": {"kind": "hold", "measured": {REFERENCE: MEASURED}},
            "verdict_timeout": 5,
            "operator": {"topic": "/arm/operator"},
            "cancel": ["/arm/follow"],
        },
        detection={"false_alarms_per_hour": 0.001},
    )
    times = np.arange(3000) / 50
    reference = 1 + 0.3 * np.sin(times)[:, None] * (np.sin(times / 2) > 0)[:, None]
    measured = reference + np.random.default_rng(0).uniform(-NOISE, NOISE, reference.shape)
    save_model(
        train_model(profile, [Samples.from_arrays(times, measured, reference)]),
        tmp_path / "arm.model",
    )
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1] / "support/goals"), prepend=":")
    return tmp_path / "arm.model"


class Controller:
    """A stationary arm whose goals run until `should_finish` is set or they are canceled."""

    def __init__(self, namespace):
        self.node, self._random = Node("controller", namespace=namespace), np.random.default_rng(1)
        self.reading, self.should_finish, self.goals = 1.0, False, []
        self.server = ActionServer(
            self.node,
            Fibonacci,
            "arm/follow",
            self._execute_goal,
            cancel_callback=lambda _: CancelResponse.ACCEPT,
        )
        self.client = ActionClient(self.node, Fibonacci, "arm/follow_request")
        self._state = self.node.create_publisher(JointState, "joint_states", 10)
        self._reference = self.node.create_publisher(JointState, "arm/reference", 10)
        self._executor = SingleThreadedExecutor()
        self._tick, self._closed = Future(executor=self._executor), False
        self.node.create_timer(0.02, self._publish_tick)
        self._executor.add_node(self.node)
        self._thread = threading.Thread(target=self._spin_until_closed, daemon=True)
        self._thread.start()

    def close(self):
        self._closed = True
        self._thread.join()
        self.node.destroy_node()

    def _spin_until_closed(self):
        """Spin the executor, and destroy the action server once `server` is set to None."""
        while not self._closed:
            self._executor.spin_once(0.05)
            if self.server is None:
                self.server = False
                (server,) = (
                    waitable
                    for waitable in self.node.waitables
                    if isinstance(waitable, ActionServer)
                )
                server.destroy()

    def _publish_tick(self):
        """Publish the state and the reference, and wake the running goals."""
        position = self.reading + self._random.uniform(-NOISE, NOISE)
        self._state.publish(JointState(name=["joint0"], position=[position]))
        self._reference.publish(JointState(name=["joint0"], position=[1.0]))
        tick, self._tick = self._tick, Future(executor=self._executor)
        tick.set_result(None)

    async def _execute_goal(self, goal):
        self.goals.append(goal)
        while not (self.should_finish or goal.is_cancel_requested):
            if self.server:
                goal.publish_feedback(Fibonacci.Feedback(sequence=[goal.request.order]))
            await self._tick
        goal.canceled() if goal.is_cancel_requested else goal.succeed()
        return Fibonacci.Result(sequence=[7, goal.request.order])


@pytest.fixture
def controller(probe):
    controller = Controller(probe.namespace)
    yield controller
    controller.close()


@define_scenario
def test_goals_are_forwarded_rejected_canceled_and_aborted(start_guard, probe, model, controller):
    start_guard(model)
    hold_commands, feedback = probe.record_topic(JointTrajectory, "arm/joint_trajectory"), []

    def wait_for_result(future):
        probe.wait_until(future.done, "a response from the gate")
        return future.result()

    def send_goal(order):
        goal = Fibonacci.Goal(order=order)
        return wait_for_result(controller.client.send_goal_async(goal, feedback.append))

    def start_goal(order):
        """Send a goal until it is accepted, and return its handle once feedback arrives."""
        feedback.clear()
        goal = probe.wait_until(
            lambda: (sent := send_goal(order)).accepted and sent, "an accepted goal"
        )
        probe.wait_until(
            lambda: any(list(entry.feedback.sequence) == [order] for entry in feedback)
        )
        return goal

    probe.wait_for_mode("active")
    probe.wait_until(controller.client.server_is_ready)
    goal, since = start_goal(12), time.monotonic()
    assert not send_goal(16).accepted
    probe.wait_for_alert("goal rejected", REFERENCE, "exceeds its range")
    controller.should_finish = True
    result = wait_for_result(goal.get_result_async())
    assert (result.status, list(result.result.sequence)) == (GoalStatus.STATUS_SUCCEEDED, [7, 12])
    controller.should_finish = False

    goal = start_goal(11)
    assert wait_for_result(goal.cancel_goal_async()).goals_canceling
    assert wait_for_result(goal.get_result_async()).status == GoalStatus.STATUS_CANCELED
    assert not [entry for entry in hold_commands if entry.time > since]

    goal = start_goal(13)
    controller.reading = float("nan")
    assert wait_for_result(goal.get_result_async()).status == GoalStatus.STATUS_ABORTED
    probe.wait_until(lambda: controller.goals[-1].status == GoalStatus.STATUS_CANCELED)
    probe.wait_until(lambda: hold_commands and hold_commands[-1].time > since)
    assert hold_commands[-1].message.points[0].positions[0] == pytest.approx(1, abs=NOISE)
    assert not send_goal(10).accepted
    probe.wait_for_alert("goal rejected", "latched")
    assert [goal.request.order for goal in controller.goals] == [12, 11, 13]

    bypassing_client = ActionClient(controller.node, Fibonacci, "arm/follow")
    probe.wait_until(bypassing_client.server_is_ready)
    goal = wait_for_result(bypassing_client.send_goal_async(Fibonacci.Goal(order=10)))
    assert wait_for_result(goal.get_result_async()).status == GoalStatus.STATUS_CANCELED
    probe.wait_for_alert("goal rejected", "sent straight to")

    controller.reading = 1.0
    probe.wait_until(lambda: probe.request_reset().success)
    goal = start_goal(11)
    operator = probe.node.create_publisher(JointTrajectory, "arm/operator", 1)
    probe.wait_until(operator.get_subscription_count)
    point = JointTrajectoryPoint(positions=[1.0], time_from_start=Duration(nanosec=10**8))
    operator.publish(JointTrajectory(joint_names=["joint0"], points=[point]))
    assert wait_for_result(goal.get_result_async()).status == GoalStatus.STATUS_ABORTED
    assert not wait_for_result(goal.cancel_goal_async()).goals_canceling
    assert controller.goals[-1].status == GoalStatus.STATUS_EXECUTING

    goal = start_goal(9)
    controller.server = None
    assert wait_for_result(goal.get_result_async()).status == GoalStatus.STATUS_ABORTED
    probe.wait_for_alert("action server lost")
    probe.wait_for_mode("latched")
