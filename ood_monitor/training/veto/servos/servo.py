"""Fits one command's servo by its simulation error: a delay, two lags and limits on its change."""

from collections.abc import Callable
from itertools import product

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import least_squares

from ood_monitor.model.veto.reach_back_parameters import DELAY, MAX_FALL, MAX_TAP_COUNT
from ood_monitor.signals.samples import FloatArray
from ood_monitor.training.veto.servos.motion import RecordedMotion
from ood_monitor.utils.jit import jit_kernel
from ood_monitor.veto.reach_back.servos import compute_servo_change

# The time constants to start a search from. A robot that coasts for longer has no servo.
CANDIDATE_LAG_SECONDS = (0.03, 0.1, 0.3, 0.8)
MAX_LAG_SECONDS = 2.0
# The times to traverse a command's span at the rate limit: those to start from, and the longest.
CANDIDATE_RAMP_SECONDS = (0.02, 0.15, 0.5, 1.5)
MAX_RAMP_SECONDS = 30.0


@jit_kernel()
def simulate_servo(
    servo: FloatArray, commands: FloatArray, row_in_chunk: NDArray[np.intp]
) -> FloatArray:
    """Return one servo's output, (rows,), which starts each chunk at its first command."""
    outputs, whole_delay, change = np.empty(len(commands)), int(servo[DELAY]), 0.0
    for row in range(len(commands)):
        if row_in_chunk[row] == 0:
            outputs[row], change = commands[row], 0.0
            continue
        newer = commands[row - min(whole_delay, row_in_chunk[row])]
        older = commands[row - min(whole_delay + 1, row_in_chunk[row])]
        setpoint = newer + (servo[DELAY] - whole_delay) * (older - newer)
        change = compute_servo_change(servo, setpoint, outputs[row - 1], change)
        outputs[row] = outputs[row - 1] + change
    return outputs


def simulate_servos(motion: RecordedMotion, servos: FloatArray) -> FloatArray:
    """Return the outputs, (rows, axes), of `servos`, (axes, 5), under the recorded commands."""
    return np.column_stack(
        [
            simulate_servo(servo, commands.copy(), motion.row_in_chunk)
            for servo, commands in zip(servos, motion.commands.T, strict=True)
        ]
    )


def make_first_order_servo(lag_seconds: float, rate: float) -> FloatArray:
    """Return the settings of a servo with one lag, and with neither a delay nor a rate limit."""
    return np.array([0, 1 / (1 + lag_seconds * rate), 1, np.inf, np.inf])


def fit_servo(
    motion: RecordedMotion,
    axis: int,
    target: FloatArray,
    build_regressor: Callable[[FloatArray], FloatArray],
    is_symmetric: bool,
) -> FloatArray:
    """Return servo settings, (5,), that make `build_regressor(output)` proportional to `target`.

    If `is_symmetric`, the output has the same rate limit toward zero as away from it.
    """
    commands, rate = motion.commands[:, axis].copy(), motion.rate
    target_scale = float(np.sqrt(np.mean(target**2)))

    def convert_to_servo(seconds: FloatArray) -> FloatArray:
        """Return the settings for a delay, two lags, and the ramp times up and down, in seconds."""
        delay, first_lag, second_lag, rise, fall = seconds * rate
        max_changes = motion.command_span[axis] / np.array([rise, rise if is_symmetric else fall])
        return np.array([delay, 1 / (1 + first_lag), 1 / (1 + second_lag), *max_changes])

    def compute_residuals(seconds: FloatArray) -> FloatArray:
        """Return the part of `target` that the best multiple of the regressor leaves, scaled."""
        output = simulate_servo(convert_to_servo(seconds), commands, motion.row_in_chunk)
        regressor = build_regressor(output)
        fitted = regressor * (regressor @ target) / (regressor @ regressor + 1e-300)
        return np.asarray((target - fitted) / target_scale)

    max_delay = (MAX_TAP_COUNT - 1.01) / rate
    upper = np.array([max_delay, *[MAX_LAG_SECONDS] * 2, *[MAX_RAMP_SECONDS] * 2])
    lower = np.array([0, 0, 0, 1e-3, 1e-3])
    options = {"loss": "soft_l1", "f_scale": 0.3, "ftol": 1e-5, "max_nfev": 40, "x_scale": 0.1}
    fits, delays = [], (np.arange(MAX_TAP_COUNT - 1) + 0.1) / rate
    # A limit that is never reached has no gradient, so each ramp time gets a start of its own.
    for ramp in CANDIDATE_RAMP_SECONDS:
        grid = [
            np.array([delay, lag, 1e-3, ramp, ramp])
            for delay, lag in product(delays, (1e-3, *CANDIDATE_LAG_SECONDS))
        ]
        start = min(
            np.minimum(grid, upper), key=lambda point: np.abs(compute_residuals(point)).sum()
        )
        fits.append(least_squares(compute_residuals, start, bounds=(lower, upper), **options))
    return convert_to_servo(min(fits, key=lambda fit: fit.cost).x)


def limit_to_recorded_braking(
    servos: FloatArray, outputs: FloatArray, motion: RecordedMotion
) -> FloatArray:
    """Return a copy of `servos` that brakes no harder than their recorded `outputs` ever did.

    The real limit may lie just beyond what the recordings show.
    """
    changes = motion.compute_steps(outputs)
    max_braking = np.abs(changes * (changes * outputs < 0)).max(axis=0)
    limited, max_fall = servos.copy(), servos[:, MAX_FALL]
    limited[:, MAX_FALL] = np.where(max_braking > 0, np.minimum(max_fall, max_braking), max_fall)
    return limited
