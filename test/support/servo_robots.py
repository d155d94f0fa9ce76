"""Simulated servo-driven robots, recorded as users do: without dither, and with some pauses."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np
from support.veto import make_model

from ood_monitor.guard.events import Mode
from ood_monitor.guard.gate import Gate
from ood_monitor.guard.outputs import Outputs
from ood_monitor.profile import Profile
from ood_monitor.protocol.verdict import Verdict
from ood_monitor.signals.samples import Samples
from ood_monitor.training.data.envelope import measure_envelope
from ood_monitor.training.veto import train_veto

RATE = 25
POSITION_CHANNELS = {"x": {"min": -3, "max": 3}, "y": {"min": -2, "max": 2}}
POSE_CHANNELS = POSITION_CHANNELS | {"yaw": {"kind": "angle"}}
QUATERNION_CHANNELS = {f"q{axis}": {"kind": "quaternion"} for axis in "xyzw"}
JOINT_CHANNELS = {f"joint{number}": {"min": -1.2, "max": 1.2} for number in range(3)}


@dataclass(frozen=True, eq=False)
class RobotType:
    """The channels and the true kinematics of a robot whose pose has three coordinates."""

    state: dict
    max_commands: tuple
    # (pose, servo outputs) -> the pose's time derivative.
    derivative: Callable
    # (noisy pose, random) -> the state channels.
    sensor: Callable
    # pose -> a command that leads back to the origin.
    homing_controller: Callable
    # pose -> the true distance to the nearest limit.
    limit_distance: Callable
    veto_settings: dict = field(default_factory=dict)
    has_position_commands: bool = False
    wind_speed: float = 0.0

    @property
    def profile(self):
        """The profile that a user would write for it."""
        command = {
            f"u{axis}": {"min": -maximum, "max": maximum}
            for axis, maximum in enumerate(self.max_commands)
        }
        guard = {"contingency": "hold" if self.has_position_commands else "stop"}
        return Profile(
            rate=RATE, state=self.state, command=command, veto=self.veto_settings, guard=guard
        )


class SimulatedRobot(Outputs):
    """A simulated robot, behind a gate if it has a `model`. `braking` scales its deceleration."""

    def __init__(self, robot_type, seed=0, model=None, pose=(0, 0, 0), braking=1.0):
        self.robot_type, self._braking = robot_type, braking
        self._random = np.random.default_rng(seed)
        self.pose, self._wind = np.array(pose, float), np.zeros(3)
        self._servo_outputs = self._sent = np.zeros(len(robot_type.max_commands))
        self._pending, self._time = deque([self._sent] * 2), 0.0
        self.gate = model and Gate(model, self)
        self.events, self.min_limit_distance = set(), math.inf
        # The time, the state and the applied command of each step.
        self.log = []

    @property
    def is_latched(self):
        """Whether the gate has latched."""
        return self.gate.mode is Mode.LATCHED

    def publish_command(self, message):
        """Send the gate's command to the servos."""
        self._sent = np.array(message)

    def publish_samples(self, samples, epoch):
        """Prepare a verdict without an alarm, in place of a monitor."""
        self._verdict = Verdict("", epoch, int(samples.number[0]))

    def publish_notice(self, notice):
        """Add the notice's event to `events`."""
        self.events.add(notice.event)

    def run_policy(self, policy, seconds):
        """Simulate `policy(robot)`; return the requested and sent commands, (steps, axes)."""
        max_commands, requests, sent = np.array(self.robot_type.max_commands), [], []
        for _ in range(round(seconds * RATE)):
            noisy_pose = self.pose + self._random.normal(0, 0.002, 3)
            state = self.robot_type.sensor(noisy_pose, self._random)
            request = np.clip(policy(self), -max_commands, max_commands)
            self._time = now = self._time + 1 / RATE
            self.log.append((now, state, self._sent))
            if self.gate:
                self.gate.handle_state(range(len(state)), list(map(float, state)), now, now)
                self.gate.handle_verdict(self._verdict, now, now)
                self.gate.handle_command(request.tolist(), now, now)
                self.gate.handle_tick(now, now)
            else:
                self._sent = request
            requests.append(request)
            sent.append(self._sent)
            self._step_physics(max_commands)
        return np.array(requests), np.array(sent)

    def _step_physics(self, max_commands):
        """Advance the servos, the wind and the pose by one sample; update `min_limit_distance`."""
        robot_type, outputs = self.robot_type, self._servo_outputs
        self._pending.append(self._sent)
        demand = (self._pending.popleft() - outputs) / 0.12
        max_rate = 2 * max_commands * np.where(demand * outputs < 0, self._braking, 1)
        self._servo_outputs = outputs = outputs + np.clip(demand, -max_rate, max_rate) / RATE
        self._wind = 0.98 * self._wind + robot_type.wind_speed * self._random.normal(0, 0.2, 3)
        self.pose = self.pose + (robot_type.derivative(self.pose, outputs) + self._wind) / RATE
        self.min_limit_distance = min(self.min_limit_distance, robot_type.limit_distance(self.pose))


def make_healthy_policy(seed):
    """Return a policy of random constant commands and pauses, which turns back before a limit."""
    random, command, remaining_steps = np.random.default_rng(seed), None, 0

    def compute_command(robot):
        """Return the current command; draw a new one when it expires, or home near a limit."""
        nonlocal command, remaining_steps
        robot_type, max_commands = robot.robot_type, robot.robot_type.max_commands
        if remaining_steps <= 0:
            remaining_steps, is_pause = random.integers(RATE, 2 * RATE), random.random() < 0.25
            command = random.uniform(-0.8, 0.8, len(max_commands)) * max_commands
            command *= 0.5 if robot_type.has_position_commands else not is_pause
        remaining_steps -= 1
        min_distance = 0.6 * robot_type.limit_distance(np.zeros(3))
        is_near_limit = robot_type.limit_distance(robot.pose) < min_distance
        if is_near_limit and not robot_type.has_position_commands:
            command, remaining_steps = robot_type.homing_controller(robot.pose), 5
        return command

    return compute_command


@cache
def record_healthy_run(robot_type):
    """Return two minutes of samples under the healthy policy, cached."""
    robot = SimulatedRobot(robot_type)
    robot.run_policy(make_healthy_policy(0), 120)
    assert robot.min_limit_distance > 0
    return Samples.from_arrays(*zip(*robot.log, strict=True))


@cache
def train_gate_model(robot_type):
    """Return a model with only the veto and the envelope of the healthy run, cached."""
    runs, profile = [record_healthy_run(robot_type)], robot_type.profile
    veto, envelope = train_veto(profile, runs), measure_envelope(profile, runs)
    return make_model(profile, veto=veto, envelope=envelope)


def _compute_world_velocity(pose, forward, lateral, turn_rate):
    """Return the derivative of (x, y, heading), for speeds in the base's own frame."""
    velocity = (forward + 1j * lateral) * np.exp(1j * pose[2])
    return np.array([velocity.real, velocity.imag, turn_rate])


def _locate_origin(pose):
    """Return the origin's position in the base's own frame, as a complex number."""
    return -(pose[0] + 1j * pose[1]) * np.exp(-1j * pose[2])


def _compute_homing_twist(pose):
    """Return a forward speed and a turn rate that lead to the origin."""
    origin = _locate_origin(pose)
    return np.array([0.4 * origin.real / abs(origin), np.arctan(origin.imag / origin.real)])


def _compute_boundary_distance(pose):
    """Return the distance to the nearest limit of `POSITION_CHANNELS`."""
    return min(3 - abs(pose[0]), 2 - abs(pose[1]))


def _read_pose_with_yaw(pose, random):
    """Return x, y and the wrapped heading."""
    return [*pose[:2], math.remainder(pose[2], math.tau)]


def _read_pose_with_quaternion(pose, random):
    """Return x, y and the heading as a quaternion of random sign."""
    half_angle = pose[2] / 2 + math.pi * random.integers(2)
    return [*pose[:2], 0, 0, math.sin(half_angle), math.cos(half_angle)]


def _compute_tip(angles):
    """Return the tip of an arm that turns about the vertical, with two links of half a meter."""
    first, second = 0.9 + angles[1], -0.3 + angles[1] + angles[2]
    reach = 0.5 * (math.cos(first) + math.cos(second))
    height = 0.5 * (math.sin(first) + math.sin(second))
    return [reach * math.cos(angles[0]), reach * math.sin(angles[0]), height]


DIFFERENTIAL = RobotType(
    state={"x": {}, "y": {}} | QUATERNION_CHANNELS,
    max_commands=(0.6, 1.5),
    derivative=lambda pose, u: _compute_world_velocity(pose, u[0], 0, u[1]),
    sensor=_read_pose_with_quaternion,
    homing_controller=_compute_homing_twist,
    limit_distance=lambda pose: _compute_boundary_distance(pose) - 0.25,
    veto_settings={
        "base": {"position": ["x", "y"], "radius": 0.25},
        "fence": [[-3, -2], [3, -2], [3, 2], [-3, 2]],
    },
)
# The faster it drives, the less it turns, and the more it slides outward.
SLIPPING_BASE = replace(
    DIFFERENTIAL,
    derivative=lambda pose, u: _compute_world_velocity(
        pose, u[0], -0.7 * u[0] * u[1] * (1 + 0.4 * math.sin(2 * pose[0])), u[1] * (1 - abs(u[0]))
    ),
)
ROBOT_TYPES = {
    "differential": DIFFERENTIAL,
    "slipping": SLIPPING_BASE,
    "wheel speeds, by a compass": RobotType(
        state=POSITION_CHANNELS | {"course": {"kind": "degrees"}},
        max_commands=(8, 8),
        derivative=lambda pose, u: _compute_world_velocity(
            pose, 0.04 * (u[0] + u[1]), 0, 0.13 * (u[1] - u[0])
        ),
        sensor=lambda pose, random: [*pose[:2], (90 - math.degrees(pose[2])) % 360],
        homing_controller=lambda pose: _compute_homing_twist(pose) @ [[12, 12], [-4, 4]],
        limit_distance=_compute_boundary_distance,
    ),
    "mecanum": RobotType(
        state=POSE_CHANNELS,
        max_commands=(0.6, 0.4, 1),
        derivative=lambda pose, u: _compute_world_velocity(pose, *u),
        sensor=_read_pose_with_yaw,
        homing_controller=lambda pose: (
            0.25 * np.array([_locate_origin(pose).real, _locate_origin(pose).imag, 0])
        ),
        limit_distance=_compute_boundary_distance,
    ),
    "car": RobotType(
        state=POSE_CHANNELS,
        max_commands=(0.8, 0.5),
        derivative=lambda pose, u: _compute_world_velocity(
            pose, u[0], 0, u[0] * math.tan(u[1]) / 0.3
        ),
        sensor=_read_pose_with_yaw,
        homing_controller=lambda pose: (
            np.sign(_locate_origin(pose).real)
            * np.array([0.5, 0.5 * _compute_homing_twist(pose)[1]])
        ),
        limit_distance=_compute_boundary_distance,
    ),
    "multirotor": RobotType(
        state=POSITION_CHANNELS | {"z": {}},
        max_commands=(1, 1, 0.5),
        derivative=lambda pose, u: u,
        sensor=lambda pose, random: pose,
        homing_controller=lambda pose: -0.4 * pose,
        limit_distance=_compute_boundary_distance,
        wind_speed=0.04,
    ),
    "arm over a table": RobotType(
        # The joints are not listed in the order of the chain.
        state=dict(reversed(JOINT_CHANNELS.items()))
        | {"tip/x": {}, "tip/y": {}, "tip/z": {"min": -0.45}},
        max_commands=(0.5, 0.5, 0.5),
        derivative=lambda pose, u: u[::-1],
        sensor=lambda pose, random: [*pose[::-1], *_compute_tip(pose)],
        homing_controller=lambda pose: -pose[::-1],
        limit_distance=lambda pose: min(
            1.2 - abs(pose).max(), 1.7 * (_compute_tip(pose)[2] + 0.45)
        ),
    ),
    "arm under positions": RobotType(
        state=JOINT_CHANNELS,
        max_commands=(2, 2, 2),
        derivative=lambda pose, u: 10 * (u - pose),
        sensor=lambda pose, random: pose,
        homing_controller=None,
        limit_distance=lambda pose: 1.2 - abs(pose).max(),
        has_position_commands=True,
    ),
}
