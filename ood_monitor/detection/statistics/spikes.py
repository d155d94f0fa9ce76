"""Detects single samples that differ from their neighbors, in one channel alone.

A sample is compared with both sides, so the result is a few samples late. It has less weight if its
neighbors are noisy too, as in vibration; if another channel jumps with it, as in an impact; and if
messages came early or late.
"""

import math

import numpy as np

from ood_monitor.detection.numerics import compute_max_of_others
from ood_monitor.model.statistics import SPIKE_WINDOW_SAMPLES
from ood_monitor.signals.samples import FloatArray
from ood_monitor.utils.jit import jit_kernel

# A window of steps is modeled by a Student's t distribution with these degrees of freedom.
DEGREES_OF_FREEDOM = 4.0
# A spike is a step away and a step back, at these indices in the middle of the window.
AWAY, BACK = SPIKE_WINDOW_SAMPLES // 2 - 1, SPIKE_WINDOW_SAMPLES // 2
# In squared deviations: the smallest spike, and the jump in another channel that halves it.
MIN_SPIKE_ENERGY = 14.0
HALF_WEIGHT_OTHER_ENERGY = 8.0
# Bounds one spike's evidence, since a single large spike is for the jump detector.
MAX_SPIKE_EVIDENCE = 2.0


@jit_kernel()
def compute_spike_evidence(
    steps: FloatArray,
    age: FloatArray,
    timing_influence: FloatArray,
    precision: FloatArray,
    window: FloatArray,
) -> FloatArray:
    """Return the evidence for a spike, from 0 to MAX_SPIKE_EVIDENCE, shape (sample, channel).

    A spike is one sample that differs from its neighbors. `steps` has the signals' first
    differences, and `window` (step, channel) carries the latest from call to call. `precision` is
    `StatisticsComponent.step_precision`.
    """
    channel_count = window.shape[1]
    out = np.zeros((len(age), channel_count))
    weighted = np.empty(window.shape)
    total_energy, spike_energy, jump_energy, other_energy = np.empty((4, channel_count))
    for t in range(len(age)):
        for k in range(SPIKE_WINDOW_SAMPLES):
            for i in range(channel_count):
                window[k, i] = window[k + 1, i] if k + 1 < SPIKE_WINDOW_SAMPLES else steps[t, i]
        if age[t] < SPIKE_WINDOW_SAMPLES:
            continue
        weighted[:], total_energy[:] = 0.0, 0.0
        for k in range(SPIKE_WINDOW_SAMPLES):
            for j in range(SPIKE_WINDOW_SAMPLES):
                for i in range(channel_count):
                    weighted[k, i] += precision[k, j, i] * window[j, i]
            for i in range(channel_count):
                total_energy[i] += weighted[k, i] * window[k, i]
        for i in range(channel_count):
            away_precision = precision[AWAY, AWAY, i]
            norm = away_precision - 2 * precision[AWAY, BACK, i] + precision[BACK, BACK, i]
            spike_energy[i] = (weighted[AWAY, i] - weighted[BACK, i]) ** 2 / norm
            jump_energy[i] = max(spike_energy[i], weighted[AWAY, i] ** 2 / away_precision)
        compute_max_of_others(jump_energy, other_energy)
        for i in range(channel_count):
            background = DEGREES_OF_FREEDOM + max(total_energy[i] - spike_energy[i], 0.0)
            background /= DEGREES_OF_FREEDOM + SPIKE_WINDOW_SAMPLES - 1
            energy = spike_energy[i] / (background + other_energy[i] / HALF_WEIGHT_OTHER_ENERGY)
            if energy > MIN_SPIKE_ENERGY:
                evidence = min(math.log(energy / MIN_SPIKE_ENERGY), MAX_SPIKE_EVIDENCE)
                out[t, i] = evidence * (1 - timing_influence[t])
    return out
