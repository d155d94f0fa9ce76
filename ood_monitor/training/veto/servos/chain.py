"""Fits an arm's forward kinematics to its recorded joint and tip positions."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from ood_monitor.signals.samples import FloatArray
from ood_monitor.utils.jit import jit_kernel
from ood_monitor.veto.reach_back.chain import apply_screw

# These bound the time of the fit: the poses that it uses, and the initial guesses that it tries.
MAX_POSE_COUNT = 250
MAX_ATTEMPT_COUNT = 12
# No other guess is tried after an error below this fraction of the tip's standard deviation.
SUFFICIENT_RELATIVE_ERROR = 0.015


class KinematicChain(NamedTuple):
    """An arm's forward kinematics. `reference` and `screws`, (joints, 6), are in chain order."""

    # The joints' indices, from the base outward.
    order: list[int]
    reference: FloatArray
    screws: FloatArray
    # The tip's position with every joint at `reference`.
    reference_tip: FloatArray

    def compute_tips(self, joints: FloatArray) -> FloatArray:
        """Return the tip's position, (rows, 3), for joint positions in their recorded order."""
        parameters = np.append(self.screws, self.reference_tip)
        return _compute_tips(parameters, joints[:, self.order] - self.reference)


@jit_kernel()
def _compute_tips(parameters: FloatArray, displacements: FloatArray) -> FloatArray:
    """Return the tips, (rows, 3). `parameters` has each joint's screw, then the reference tip."""
    tips = np.empty((len(displacements), 3))
    for row in range(len(displacements)):
        x, y, z = parameters[-3], parameters[-2], parameters[-1]
        for joint in range(displacements.shape[1] - 1, -1, -1):
            screw = parameters[6 * joint : 6 * joint + 6]
            x, y, z = apply_screw(screw, displacements[row, joint], x, y, z)
        tips[row, 0], tips[row, 1], tips[row, 2] = x, y, z
    return tips


def fit_chain(joints: FloatArray, tips: FloatArray) -> KinematicChain:
    """Return the chain that best maps `joints`, (rows, joints), to `tips`, (rows, 3)."""
    stride, reference = len(joints) // MAX_POSE_COUNT + 1, joints.mean(axis=0)
    displacements, targets = joints - reference, tips[::stride]
    scale = tips.std(axis=0).max()

    def compute_residuals(
        parameters: FloatArray, ordered_displacements: FloatArray, guess: FloatArray
    ) -> FloatArray:
        """Return the scaled errors of the tip, and then a weak penalty on leaving `guess`."""
        errors = (_compute_tips(parameters, ordered_displacements) - targets) / scale
        # A joint that doesn't move the tip has no best screw, and must stay near its guess.
        return np.append(errors, 1e-3 * (parameters - guess))

    results = []
    for order, guess in _generate_initial_guesses(displacements, tips):
        fit = least_squares(
            compute_residuals,
            guess,
            args=(np.ascontiguousarray(displacements[::stride, order]), guess),
            method="lm",
            ftol=1e-3,
            max_nfev=25 * len(guess),
        )
        chain = KinematicChain(order, reference[order], fit.x[:-3].reshape(-1, 6), fit.x[-3:])
        results.append((np.sqrt(2 * fit.cost / targets.size), chain))
        # Three guesses that end with the same error have reached the sensors' noise.
        best, *others = sorted(error for error, _ in results)
        if best < SUFFICIENT_RELATIVE_ERROR or (len(others) > 1 and others[1] < 1.02 * best):
            break
    return min(results, key=lambda result: result[0])[1]


def _generate_initial_guesses(
    displacements: FloatArray, tips: FloatArray
) -> Iterator[tuple[list[int], FloatArray]]:
    """Yield joint orders with initial parameters, from the tip's derivatives at the reference.

    A joint rotates the first derivatives of the joints after it, which gives its axis.
    """
    joint_count, random = displacements.shape[1], np.random.default_rng(0)
    # Sines suit radians, so the range of any other unit is scaled down to at most pi.
    scale = 1 / np.maximum(np.abs(displacements).max(axis=0) / np.pi, 1)
    sines, (first, second) = np.sin(displacements * scale) / scale, np.triu_indices(joint_count)
    quadratics = sines[:, first] * sines[:, second]
    quadratics[:, first == second] = (1 - np.cos(displacements * scale)) / scale**2
    design = np.column_stack([np.ones(len(tips)), sines, quadratics])
    coefficients = np.linalg.lstsq(design, tips, rcond=1e-6)[0]
    tip, slopes = coefficients[0], coefficients[1 : joint_count + 1]
    curvatures = np.zeros((joint_count, joint_count, 3))
    curvatures[first, second] = curvatures[second, first] = coefficients[joint_count + 1 :]

    def fit_axis(joint: int, distal_joints: list[int]) -> tuple[float, FloatArray]:
        """Return the relative error and rotation axis of `joint`, if it moves `distal_joints`."""
        crosses = np.vstack([np.cross(np.eye(3), slopes[other]).T for other in distal_joints])
        target = curvatures[joint, distal_joints].ravel()
        axis = np.asarray(np.linalg.lstsq(crosses, target, rcond=1e-3)[0], np.float64)
        return float(np.sum((crosses @ axis - target) ** 2) / (target @ target + 1e-12)), axis

    # Topics list joints in any order. The first is the one that best explains all the others.
    inferred_order, remaining = [], list(range(joint_count))
    while remaining:
        inferred_order.append(min(remaining, key=lambda joint: fit_axis(joint, remaining)[0]))
        remaining.remove(inferred_order[-1])
    for attempt in range(MAX_ATTEMPT_COUNT):
        order = inferred_order if attempt % 3 == 1 else list(range(joint_count))
        axes = np.array([fit_axis(joint, order[index:])[1] for index, joint in enumerate(order)])
        axes += random.normal(0, 0.1 * (attempt // 3) + 0.01, axes.shape) * scale[order, None]
        yield order, np.append(np.hstack([axes, slopes[order] - np.cross(axes, tip)]), tip)
