"""The base class of the PyBullet robots: stepping, sensor noise, actuation delay and physics."""

import os
import weakref
from collections import deque
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import ArrayLike

from ood_monitor.signals.samples import FloatArray

RATE_HZ = 50
JOINTS = (0, 1)
IMAGE_WIDTH_PIXELS, IMAGE_HEIGHT_PIXELS = 360, 240


def _import_pybullet_silently() -> ModuleType:
    """Import PyBullet with stderr redirected, since its banner would precede one-line errors."""
    saved_stderr = os.dup(2)
    try:
        with Path(os.devnull).open("w") as null_file:
            os.dup2(null_file.fileno(), 2)
            return import_module("pybullet")
    finally:
        os.dup2(saved_stderr, 2)
        os.close(saved_stderr)


pybullet = _import_pybullet_silently()


@dataclass(frozen=True)
class Physics:
    """A robot's adjustable physical parameters, in SI units.

    `push_force` is the force or torque of a command of 1. `masses` are those of the two links.
    `external_force` acts along x on the second link's center of mass. `first_motor_gain` multiplies
    the first joint's command.
    """

    push_force: float
    masses: tuple[float, float]
    gravity: float = 9.8
    external_force: float = 0.0
    first_motor_gain: float = 1.0


class BulletRobot(gymnasium.Env[FloatArray, Any]):
    """A PyBullet robot with two joints, commanded between -1 and 1 at 50 Hz.

    `noise` multiplies the standard deviations in `sensor_noise`, and commands take effect `delay`
    steps late. Other keywords override fields of `Physics`. An episode terminates at the
    irreversible event, and is never truncated.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": RATE_HZ}  # noqa: RUF012
    urdf: str
    is_mobile = False
    nominal_physics: Physics
    # The standard deviation of each observed value's noise.
    sensor_noise: tuple[float, ...]
    # Each motor's effort at a command of 1, as a multiple of `Physics.push_force`.
    motor_strengths: tuple[float, ...]
    # The camera's position and its target.
    camera: tuple[tuple[float, float, float], tuple[float, float, float]]

    def __init__(
        self, noise: float = 1.0, delay: int = 0, render_mode: str | None = None, **physics: Any
    ) -> None:
        if delay < 0:
            raise ValueError(f"delay must be 0 or more steps, not {delay}")
        self.render_mode = render_mode
        self.delay = delay
        self._noise_std = noise * np.array(self.sensor_noise)
        self.observation_space = gymnasium.spaces.Box(-1e6, 1e6, self._noise_std.shape, np.float64)
        self.action_space = gymnasium.spaces.Box(-1, 1, (len(self.motor_strengths),), np.float32)
        self.client = pybullet.connect(pybullet.DIRECT)
        self._disconnect = weakref.finalize(self, pybullet.disconnect, self.client)
        pybullet.setPhysicsEngineParameter(
            fixedTimeStep=1 / RATE_HZ, deterministicOverlappingPairs=1, physicsClientId=self.client
        )
        self.body = pybullet.loadURDF(
            str(Path(__file__).with_name(self.urdf)),
            useFixedBase=not self.is_mobile,
            flags=pybullet.URDF_USE_INERTIA_FROM_FILE,
            physicsClientId=self.client,
        )
        # Disable Bullet's default velocity motor on each joint, and its damping of each body.
        pybullet.setJointMotorControlArray(
            self.body, JOINTS, pybullet.VELOCITY_CONTROL, forces=(0, 0), physicsClientId=self.client
        )
        pybullet.changeDynamics(
            self.body, -1, linearDamping=0, angularDamping=0, physicsClientId=self.client
        )
        links = [pybullet.getDynamicsInfo(self.body, link, self.client) for link in JOINTS]
        self._inertia_per_kilogram = [np.array(link[2]) / link[0] for link in links]
        self.physics = self.nominal_physics
        self.set_physics(**physics)

    def set_physics(self, **changes: Any) -> None:
        """Replace fields of `physics`. The change applies immediately, and persists over resets."""
        self.physics = replace(self.physics, **changes)
        pybullet.setGravity(0, 0, -self.physics.gravity, self.client)
        for link, mass in enumerate(self.physics.masses):
            inertia = mass * self._inertia_per_kilogram[link]
            pybullet.changeDynamics(self.body, link, mass=mass, physicsClientId=self.client)
            pybullet.changeDynamics(
                self.body, link, localInertiaDiagonal=inertia, physicsClientId=self.client
            )

    @property
    def state(self) -> FloatArray:
        """The true state, shape (4,): position and velocity of joint 0, then of joint 1."""
        return np.array(self._read_joint_state())

    @state.setter
    def state(self, values: ArrayLike) -> None:
        """Teleport the joints to `values`: position and velocity of joint 0, then of joint 1."""
        for joint, (position, velocity) in enumerate(np.reshape(values, (2, 2)).tolist()):
            pybullet.resetJointState(self.body, joint, position, velocity, self.client)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[FloatArray, dict[str, Any]]:
        """Start an episode in a random state, and return its noisy observation and empty info."""
        super().reset(seed=seed)
        self._delayed_commands = deque([[0.0] * len(self.motor_strengths)] * self.delay)
        self._reset_scene()
        return self._add_sensor_noise(self._evaluate_state(*self._read_joint_state())[0]), {}

    def step(self, action: Any) -> tuple[FloatArray, float, bool, bool, dict[str, Any]]:
        """Queue `action`, apply the one from `delay` steps ago, and simulate one period.

        Returns (noisy observation, reward, whether the robot has failed, False, {}).
        """
        self._delayed_commands.append(np.asarray(action).tolist())
        self._apply_command(self._delayed_commands.popleft())
        if self.physics.external_force:
            self._apply_external_force()
        pybullet.stepSimulation(self.client)
        true_observation, reward, failed = self._evaluate_state(*self._read_joint_state())
        return self._add_sensor_noise(true_observation), reward, failed, False, {}

    def render(self) -> Any:
        """Return an RGB image of shape (height, width, 3), or None if `render_mode` is None."""
        if self.render_mode is None:
            return None
        camera_position, camera_target = self.camera
        pixels = pybullet.getCameraImage(
            IMAGE_WIDTH_PIXELS,
            IMAGE_HEIGHT_PIXELS,
            pybullet.computeViewMatrix(camera_position, camera_target, (0, 0, 1)),
            pybullet.computeProjectionMatrixFOV(
                30, IMAGE_WIDTH_PIXELS / IMAGE_HEIGHT_PIXELS, 0.1, 20
            ),
            lightDirection=(1, -2, 3),
            flags=pybullet.ER_NO_SEGMENTATION_MASK,
            physicsClientId=self.client,
        )[2]
        return np.asarray(pixels, np.uint8).reshape(IMAGE_HEIGHT_PIXELS, IMAGE_WIDTH_PIXELS, 4)[
            ..., :3
        ]

    def close(self) -> None:
        """Disconnect from the PyBullet physics client."""
        self._disconnect()

    def add_static_box(
        self,
        half_extents: tuple[float, ...],
        position: tuple[float, ...],
        rgba_color: tuple[float, ...],
        yaw: float = 0,
    ) -> None:
        """Add an immovable box to the scene. Lengths are in meters, and `yaw` is in radians."""
        shape = pybullet.createCollisionShape(
            pybullet.GEOM_BOX, halfExtents=half_extents, physicsClientId=self.client
        )
        orientation = pybullet.getQuaternionFromEuler((0, 0, yaw))
        box = pybullet.createMultiBody(
            0,
            shape,
            basePosition=position,
            baseOrientation=orientation,
            physicsClientId=self.client,
        )
        pybullet.changeVisualShape(box, -1, rgbaColor=rgba_color, physicsClientId=self.client)

    def _apply_command(self, command: list[float]) -> None:
        """Clip each value of `command` to [-1, 1], and apply it as that joint's effort."""
        for joint, joint_command in enumerate(command):
            effort = min(max(joint_command, -1.0), 1.0) * self.motor_strengths[joint]
            pybullet.setJointMotorControl2(
                self.body,
                joint,
                pybullet.TORQUE_CONTROL,
                force=effort
                * self.physics.push_force
                * (1 if joint else self.physics.first_motor_gain),
                physicsClientId=self.client,
            )

    def _reset_scene(self) -> None:
        """Put the robot and its scene in a random initial state."""
        raise NotImplementedError

    def _evaluate_state(self, *joint_state: float) -> tuple[tuple[float, ...], float, bool]:
        """Return the noiseless observation, the reward, and whether the robot has failed."""
        raise NotImplementedError

    def _read_joint_state(self) -> tuple[float, float, float, float]:
        """Return the first joint's position and velocity, then the second's."""
        first, second = pybullet.getJointStates(self.body, JOINTS, self.client)
        return first[0], first[1], second[0], second[1]

    def _add_sensor_noise(self, true_observation: tuple[float, ...]) -> FloatArray:
        """Return `true_observation` plus Gaussian sensor noise."""
        return (
            self.np_random.standard_normal(len(true_observation)) * self._noise_std
            + true_observation
        )

    def _apply_external_force(self) -> None:
        """Apply `physics.external_force` along x to the second link, for one step."""
        center_of_mass = pybullet.getLinkState(
            self.body, 1, computeForwardKinematics=True, physicsClientId=self.client
        )[0]
        force = (self.physics.external_force, 0, 0)
        pybullet.applyExternalForce(
            self.body, 1, force, center_of_mass, pybullet.WORLD_FRAME, self.client
        )
