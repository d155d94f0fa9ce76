"""Actuator, body and external-force faults, each with one magnitude parameter, `size`."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box

from ood_monitor.signals.samples import FloatArray
from ood_monitor_sim.anomalies.anomaly import Anomaly, Env, StepResult
from ood_monitor_sim.robots.bullet import BulletRobot, Physics


class ActionFault(Anomaly):
    """The base class of faults that distort each action, then clip it to the action space."""

    def __init__(self, env: Env, size: float, onset: int | None = 1) -> None:
        super().__init__(env, onset)
        if not isinstance(env.action_space, Box):
            raise TypeError(f"an action fault needs Box actions, not {env.action_space}")
        self._action_bounds, self.size = env.action_space, size

    def _step_environment(self, action: Any) -> StepResult:
        """Step the environment, with the action distorted and clipped if the step is anomalous."""
        if self.is_anomalous:
            action = self._distort_action(np.asarray(action)).clip(
                self._action_bounds.low, self._action_bounds.high
            )
        return self.env.step(action)

    def _distort_action(self, action: FloatArray) -> FloatArray:
        """Return the faulty version of `action`, before clipping."""
        raise NotImplementedError


class ActionFactor(ActionFault):
    """Multiplies each action by `size`."""

    def _distort_action(self, action: FloatArray) -> FloatArray:
        return action * self.size


class ActionNoise(ActionFault):
    """Adds Gaussian noise with a standard deviation of `size` to each action."""

    def _distort_action(self, action: FloatArray) -> FloatArray:
        return action + self.size * self.np_random.standard_normal(action.shape)


class ActionOffset(ActionFault):
    """Adds `size` to each action."""

    def _distort_action(self, action: FloatArray) -> FloatArray:
        return action + self.size


class PhysicsFault(Anomaly):
    """The base class of faults that change a PyBullet robot's physics during anomalous steps.

    The physics is restored after each step, so removing the wrapper removes the fault.
    """

    def __init__(self, env: Env, size: float, onset: int | None = 1) -> None:
        super().__init__(env, onset)
        if not isinstance(env.unwrapped, BulletRobot):
            raise TypeError(f"a physics fault needs a PyBullet robot, not {env.unwrapped}")
        self._robot, self.size = env.unwrapped, size

    def _step_environment(self, action: Any) -> StepResult:
        """Step the environment, with the physics overridden if the step is anomalous."""
        if not self.is_anomalous:
            return self.env.step(action)
        nominal = self._robot.physics
        self._robot.set_physics(**self._get_physics_overrides(nominal))
        result = self.env.step(action)
        self._robot.set_physics(**vars(nominal))
        return result

    def _get_physics_overrides(self, nominal: Physics) -> dict[str, Any]:
        """Return the `Physics` fields that the fault replaces, given their `nominal` values."""
        raise NotImplementedError


class BodyMass(PhysicsFault):
    """Multiplies every link's mass by `size`."""

    def _get_physics_overrides(self, nominal: Physics) -> dict[str, Any]:
        return {"masses": tuple(self.size * mass for mass in nominal.masses)}


class MotorFailure(PhysicsFault):
    """Multiplies the first motor's command by `size`. On a base, that is the left wheel's."""

    def _get_physics_overrides(self, nominal: Physics) -> dict[str, Any]:
        return {"first_motor_gain": self.size}


class ExternalForce(PhysicsFault):
    """Applies a force of `size` newtons along x to the pole or the forearm."""

    def _get_physics_overrides(self, nominal: Physics) -> dict[str, Any]:
        return {"external_force": nominal.external_force + self.size}
