"""The anomalies by name, such as `arno_light_lag2` and `body_mass_severe`."""

from collections.abc import Callable
from functools import cache

from ood_monitor.signals.samples import FloatArray
from ood_monitor_sim.anomalies import dynamics
from ood_monitor_sim.anomalies.anomaly import Anomaly, Env
from ood_monitor_sim.anomalies.levels import REWARD_LOSS_BY_LEVEL, find_noise_scale
from ood_monitor_sim.anomalies.noise import (
    CorrelatedNoise,
    Correlation,
    ObservationNoise,
    StateNoise,
)
from ood_monitor_sim.robots import Task

AnomalyFactory = Callable[[Env], Anomaly]

NOISE_WRAPPERS = {"arno": ObservationNoise, "arns": StateNoise}
PATTERNS = ("lag1", "lag2", "cross")
# The magnitude of the correlation coefficient after the onset.
CORRELATION_STRENGTH = 0.95
SEVERITIES = ("minor", "severe")
# Each fault's wrapper, and its minor and severe sizes for the cartpole and for the reacher.
FAULTS = {
    "action_factor": (dynamics.ActionFactor, (1.01, 1.5), (1.01, 1.5)),
    "action_noise": (dynamics.ActionNoise, (0.01, 0.2), (0.01, 1.0)),
    "action_offset": (dynamics.ActionOffset, (0.01, 0.2), (0.01, -0.5)),
    "body_mass": (dynamics.BodyMass, (1.01, 1.5), (1.01, 1.5)),
    "external_force": (dynamics.ExternalForce, (-0.1, -10.0), (-0.5, -5.0)),
}

FAULT_NAMES = [f"{fault}_{severity}" for fault in FAULTS for severity in SEVERITIES]
NOISE_NAMES = [
    f"{noise}_{level}_{pattern}"
    for noise in NOISE_WRAPPERS
    for level in REWARD_LOSS_BY_LEVEL
    for pattern in PATTERNS
]


def make_anomaly_factory(task: Task, name: str) -> AnomalyFactory:
    """Return a function that wraps `task`'s environment in the anomaly `name`.

    The first use of a noise level takes about a second, to calibrate it.
    """
    if name in FAULT_NAMES:
        fault, _, severity = name.rpartition("_")
        wrapper_class, cartpole_sizes, reacher_sizes = FAULTS[fault]
        size = (reacher_sizes if task.name == "reacher" else cartpole_sizes)[
            SEVERITIES.index(severity)
        ]
        return lambda env: wrapper_class(env, size)
    noise, level, pattern = name.split("_")
    # ARTS has no reward to lose, so it uses the level "unit": a standard deviation of 1.
    scale = 1.0 if level == "unit" else _calibrate_noise_scale(task, NOISE_WRAPPERS[noise], level)
    return lambda env: NOISE_WRAPPERS[noise](env, scale, make_correlation(task, pattern))


def make_correlation(task: Task, pattern: str) -> Correlation:
    """Return the `Correlation` for `task` and a pattern: "lag1", "lag2" or "cross"."""
    if pattern == "cross":
        return Correlation(in_time=0.0, across=CORRELATION_STRENGTH)
    # The paper's reacher has negatively correlated noise, so both signs are covered.
    return Correlation(
        int(pattern[-1]), -CORRELATION_STRENGTH if task.name == "reacher" else CORRELATION_STRENGTH
    )


@cache
def _calibrate_noise_scale(
    task: Task, noise_class: type[CorrelatedNoise], level: str
) -> FloatArray:
    """Return each channel's noise standard deviation that causes the reward loss of `level`.

    It is found by bisection over simulated episodes, which is slow, and cached in memory.
    """
    return find_noise_scale(task, noise_class, REWARD_LOSS_BY_LEVEL[level])
