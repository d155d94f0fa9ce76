"""A running robot whose driver and anomaly can be changed. The simulator node wraps it."""

import numpy as np

from ood_monitor.signals.samples import FloatArray
from ood_monitor_sim.anomalies import Anomaly, ObservationNoise
from ood_monitor_sim.anomalies.catalog import (
    FAULT_NAMES,
    NOISE_NAMES,
    PATTERNS,
    make_anomaly_factory,
    make_correlation,
)
from ood_monitor_sim.anomalies.dynamics import MotorFailure
from ood_monitor_sim.recording import make_random_policy
from ood_monitor_sim.robots import Robot

DRIVER_NAMES = ("controller", "random", "reckless")
# The correlation pattern of each anomaly that correlates the sensors' own noise, at an unchanged
# variance.
SENSOR_NOISE_PATTERNS = {f"arno_usual_{pattern}": pattern for pattern in PATTERNS}
COMMON_ANOMALY_NAMES = ("none", *SENSOR_NOISE_PATTERNS, "motor_failure", *FAULT_NAMES)


class Simulation:
    """A simulated robot, with the commands that its policies propose for the next step.

    `state` is the latest observed state. `requested_command` comes from the policy that `driver`
    names, and `backup_command` from the robot's backup controller.
    """

    def __init__(self, robot: Robot, seed: int) -> None:
        self.robot = robot
        self.driver = "controller"
        # A noise level is defined by the reward that it costs, and noise costs a base none.
        self.anomaly_names = (*COMMON_ANOMALY_NAMES, *NOISE_NAMES * (not robot.make_env.is_mobile))
        self.step_count = self.anomalous_step_count = 0
        self.failed = False
        self._base_env = robot.make_env(noise=0.0)
        self._controller = robot.controller(seed + 1)
        self._backup_controller = robot.backup_controller(seed + 2)
        self._unsafe_policies = {
            "random": make_random_policy(robot.profile, seed + 3),
            "reckless": robot.reckless_policy,
        }
        self.inject_anomaly(self.create_anomaly("none"))
        self._update_from_observation(self._env.reset(seed=seed)[0])

    def create_anomaly(self, name: str) -> Anomaly:
        """Return the environment wrapped in the anomaly `name`, for `inject_anomaly`.

        Calibrating a noise level takes seconds, so this may be called from another thread.
        """
        base_env, noise_scale = self._base_env, np.array(self._base_env.sensor_noise)
        if name in SENSOR_NOISE_PATTERNS:
            return ObservationNoise(
                base_env, noise_scale, make_correlation(self.robot, SENSOR_NOISE_PATTERNS[name])
            )
        healthy_env = ObservationNoise(base_env, noise_scale, onset=None)
        if name == "motor_failure":
            return MotorFailure(healthy_env, 0.0)
        return (
            healthy_env if name == "none" else make_anomaly_factory(self.robot, name)(healthy_env)
        )

    def inject_anomaly(self, anomaly: Anomaly) -> None:
        """Use the environment `anomaly` from the next step on, and zero `anomalous_step_count`."""
        self._env = anomaly
        self.anomalous_step_count = 0

    def step(self, command: FloatArray) -> None:
        """Apply `command` for one step; update `state`, `failed`, step counts and next commands."""
        observation, _, failed, _, info = self._env.step(command)
        self.step_count += 1
        self.anomalous_step_count += info["anomalous"]
        self.failed |= failed
        self._update_from_observation(observation)

    def _update_from_observation(self, observation: FloatArray) -> None:
        """Set `state`, `backup_command` and `requested_command` from an observation."""
        self.state = observation[: len(self.robot.profile.state)]
        self.backup_command = self._backup_controller(observation)
        # The controller is stateful, so it runs under any driver in order to resume smoothly.
        self.requested_command = self._controller(observation)
        if self.driver in self._unsafe_policies:
            self.requested_command = self._unsafe_policies[self.driver](observation)
