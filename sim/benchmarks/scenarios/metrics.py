"""Detection rate, delay and AUROC, from one array of shape (steps,) of scores for each episode."""

import math
from collections.abc import Sequence

import numpy as np
from sklearn.metrics import roc_auc_score

from ood_monitor.signals.samples import FloatArray


def compute_threshold(healthy_scores: Sequence[FloatArray], false_alarm_rate: float) -> float:
    """Return the lowest threshold that at most `false_alarm_rate` of healthy episodes exceed."""
    peaks = sorted((float(scores.max()) for scores in healthy_scores), reverse=True)
    return peaks[math.floor(false_alarm_rate * len(peaks))]


def compute_alarm_rate(episode_scores: Sequence[FloatArray], threshold: float) -> float:
    """Return the fraction of episodes in which any score exceeds `threshold`."""
    return float(np.mean([scores.max() > threshold for scores in episode_scores]))


def compute_delay_and_detection_rate(
    episode_scores: Sequence[FloatArray], onsets: Sequence[int], threshold: float
) -> tuple[float | None, float]:
    """Return the mean detection delay in steps, and the fraction of episodes detected.

    An alarm at the onset has a delay of 1. The delay is None if nothing is detected. An episode
    that alarms before its onset is excluded from both values.
    """
    delays, miss_count = [], 0
    for scores, onset in zip(episode_scores, onsets, strict=True):
        alarm_steps = np.flatnonzero(scores > threshold)
        if not len(alarm_steps):
            miss_count += 1
        elif alarm_steps[0] >= onset:
            delays.append(alarm_steps[0] - onset + 1)
    return (
        (float(np.mean(delays)), len(delays) / (len(delays) + miss_count))
        if delays
        else (None, 0.0)
    )


def compute_auroc(episode_scores: Sequence[FloatArray], onsets: Sequence[int]) -> float:
    """Return the AUROC of the per-step scores, with the steps from each onset on as positives."""
    labels = [
        np.arange(len(scores)) >= onset
        for scores, onset in zip(episode_scores, onsets, strict=True)
    ]
    return float(roc_auc_score(np.concatenate(labels), np.concatenate(episode_scores)))
