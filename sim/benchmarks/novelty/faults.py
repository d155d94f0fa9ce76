"""The physics changes and faults that are injected into the PyBullet cartpole in mid-run."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ood_monitor.signals.samples import FloatArray
from ood_monitor_sim.anomalies.anomaly import Anomaly, Env
from ood_monitor_sim.anomalies.dynamics import ActionNoise, ActionOffset, BodyMass
from ood_monitor_sim.anomalies.noise import Correlation, ObservationNoise, StateNoise
from ood_monitor_sim.robots.cartpole import CartPole

Fault = Callable[[Env], Env]
# Takes a sensor's readings since the onset, in standard deviations of its noise, and returns the
# value to report.
Distortion = Callable[[list[float], np.random.Generator], float]

SENSOR_NOISE_STD = np.array(CartPole.sensor_noise)
NO_CORRELATION = Correlation(in_time=0.0)


class SensorFault(Anomaly):
    """Applies `distortion` to one channel, chosen with the environment's random generator."""

    def __init__(self, env: Env, distortion: Distortion) -> None:
        super().__init__(env)
        self._distortion, self._channel = distortion, self.np_random.integers(len(SENSOR_NOISE_STD))
        self._readings: list[float] = []

    def _transform_observation(self, observation: FloatArray) -> FloatArray:
        """Append the faulty channel's reading to the history, and distort it in `observation`.

        Modifies `observation` in place, and returns it.
        """
        noise_std = SENSOR_NOISE_STD[self._channel]
        self._readings.append(observation[self._channel] / noise_std)
        observation[self._channel] = noise_std * self._distortion(self._readings, self.np_random)
        return observation


def _make_sensor_fault(distortion: Distortion) -> Fault:
    """Return a fault that applies `distortion` to one random sensor channel."""
    return partial(SensorFault, distortion=distortion)


def _make_physics_fault(**changes: float) -> Fault:
    """Return a fault that sets the given `Physics` fields of the robot."""

    def apply_changes(env: Any) -> Env:
        """Set the `Physics` fields in `changes` on `env`'s robot permanently, and return `env`."""
        env.unwrapped.set_physics(**changes)
        return env

    return apply_changes


# Changes of physics, some harmless and some harmful, by name.
PHYSICS_CHANGES: dict[str, Fault] = {
    **{f"gravity {size} m/s²": _make_physics_fault(gravity=size) for size in (7, 13)},
    **{f"push force {size} N": _make_physics_fault(push_force=size) for size in (8, 12)},
    **{
        f"side force {size} N": _make_physics_fault(external_force=size)
        for size in (0.3, -0.5, 1, -2, 5, -10)
    },
}

# Faults by their true origin, then by name.
FAULTS_BY_ORIGIN: dict[str, dict[str, Fault]] = {
    "sensory": {
        "one sensor frozen": _make_sensor_fault(lambda readings, _: readings[0]),
        "one sensor offset": _make_sensor_fault(lambda readings, _: readings[-1] + 10),
        "one sensor drifting": _make_sensor_fault(
            lambda readings, _: readings[-1] + 0.2 * len(readings)
        ),
        "one sensor noisier": _make_sensor_fault(lambda readings, rng: rng.normal(readings[-1], 3)),
        "one sensor spiking": _make_sensor_fault(
            lambda readings, rng: readings[-1] + 15 * (rng.random() < 0.1)
        ),
        "all sensors noisier": partial(
            ObservationNoise, scale=2 * SENSOR_NOISE_STD, correlation=NO_CORRELATION
        ),
        "correlated observation noise": partial(ObservationNoise, scale=5 * SENSOR_NOISE_STD),
    },
    "semantic": {
        "gravity doubled": _make_physics_fault(gravity=19.6),
        "push force 15 N": _make_physics_fault(push_force=15),
        "masses 1.5 times": partial(BodyMass, size=1.5),
        "side force 0.1 N": _make_physics_fault(external_force=0.1),
        "action offset 0.2": partial(ActionOffset, size=0.2),
        "action noise 0.2": partial(ActionNoise, size=0.2),
        "correlated state noise": partial(StateNoise, scale=SENSOR_NOISE_STD),
    },
}
