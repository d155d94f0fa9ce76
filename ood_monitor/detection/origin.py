"""Tells a fault in a sensor from one in the robot, by which input's error explains the residuals.

An error in one input leaves a pattern of one-step residuals over channels and time: the
predictor's impulse response. Any time course of that error is a sum of such patterns.
"""

from collections.abc import Sequence

import numpy as np

from ood_monitor.detection.explanation import Explanation
from ood_monitor.detection.predictors.context import ContextFeatures
from ood_monitor.detection.predictors.linear import PredictionResiduals
from ood_monitor.detection.predictors.projection import Projection
from ood_monitor.model.detection import DetectorSet
from ood_monitor.model.predictor import PredictorComponent, PredictorKind
from ood_monitor.protocol.alarm import Origin
from ood_monitor.signals.samples import FloatArray

# Bounds the residuals that are kept, since the fit's cost is cubic in their number.
MAX_WINDOW_SAMPLES = 40
# A fault begins a little before its statistic rises, so the window starts this much earlier.
PRE_ONSET_SAMPLES = 4
# A hypothesis fits if it leaves less than this fraction of the residuals' excess energy.
MAX_UNEXPLAINED_FRACTION = 0.15
# In chi-square: the least excess worth explaining, and the least lead of the better hypothesis.
MIN_CHI_SQUARE = 10.0
# Sensor noise doesn't move the robot, so its residuals' autocorrelation stays below this.
MAX_SENSOR_NOISE_AUTOCORRELATION = 0.1
# In standardized units. Small enough that the predictor's response to it is linear.
IMPULSE_SIZE = 0.01
# A channel is redundant if the other inputs leave less than this fraction of its variance.
MAX_REDUNDANT_UNEXPLAINED_VARIANCE = 0.5
# Bounds the time of one fit, because the alarm waits for it.
MAX_MULTIPLICATION_COUNT = 5e7


class OriginClassifier:
    """Keeps a stream's latest residuals, to classify a fault's origin when an alarm begins."""

    def __init__(self, detectors: DetectorSet) -> None:
        self._predictor = detectors.predictor
        unexplained = detectors.statistics.unexplained_variance
        self._is_redundant = unexplained < MAX_REDUNDANT_UNEXPLAINED_VARIANCE
        self._history = np.empty((0, self._predictor.channel_count))

    def record_residuals(self, residuals: PredictionResiduals) -> None:
        """Append a block's `PredictorKind.NEXT` residuals to the history of MAX_WINDOW_SAMPLES.

        Call it after `classify_origin` for that block's alarms.
        """
        self._history = self._get_latest_residuals(residuals, len(residuals.compensated))

    def classify_origin(
        self,
        residuals: PredictionResiduals,
        row: int,
        samples_since_onset: int,
        explanation: Explanation,
    ) -> Origin:
        """Return the origin of the alarm at index `row` of the block `residuals`.

        It is "sensory" for a faulty sensor, "semantic" for a change in the robot, or "unknown".
        """
        age = int(residuals.inputs.age[row])
        window_length = max(min(samples_since_onset + PRE_ONSET_SAMPLES, age), 1)
        window = self._get_latest_residuals(residuals, row + 1)[-window_length:]
        whitening = self._predictor.whitening / residuals.std[row, PredictorKind.NEXT, :, None]
        origin = _compare_hypotheses(self._predictor, window, whitening, explanation)
        # The gate keeps trusting the sensors after "semantic", so a suggestion never suffices.
        if origin == "semantic" or "sensory" not in (origin, explanation.suggested_origin):
            return origin
        # An impact or a lift looks like a bad sensor, unless other channels would have shown it.
        is_verifiable = (
            explanation.change == "frozen" or self._is_redundant[explanation.channels[0]]
        )
        return "sensory" if explanation.is_isolated and is_verifiable else "unknown"

    def _get_latest_residuals(self, residuals: PredictionResiduals, row_count: int) -> FloatArray:
        """Return the history, then the block's first `row_count` `PredictorKind.NEXT` residuals.

        Only the last MAX_WINDOW_SAMPLES rows are returned.
        """
        latest = residuals.compensated[:row_count, PredictorKind.NEXT]
        return np.concatenate((self._history, latest))[-MAX_WINDOW_SAMPLES:]


def _compare_hypotheses(
    predictor: PredictorComponent,
    residuals: FloatArray,
    whitening: FloatArray,
    explanation: Explanation,
) -> Origin:
    """Return the origin that best fits `residuals`, or "unknown" if neither clearly does.

    "sensory" is an error in one sensor, and "semantic" one in the commands' effect. `residuals`
    (sample, channel) are those of `PredictorKind.NEXT` since before the onset, and `residuals @
    whitening` is unit white noise on a healthy robot.
    """
    whitened = residuals @ whitening
    sample_count, channel_count = whitened.shape
    excess_energy = np.sum(whitened**2) - whitened.size
    if channel_count < 2 or not MIN_CHI_SQUARE < excess_energy < np.inf:
        return "unknown"
    projection = Projection(predictor.residual_weights)

    def compute_unexplained_energy(input_indices: Sequence[int]) -> float:
        """Return the sum of squares of `whitened`, less that of noise, after a least-squares fit.

        The fit is of an error at each sample in the inputs `input_indices`. If it is degenerate or
        too costly, the result is `excess_energy`.
        """
        input_count = len(input_indices)
        cost = sample_count**3 * input_count**2 * channel_count
        if not 0 < input_count < channel_count or cost > MAX_MULTIPLICATION_COUNT:
            return excess_energy
        patterns = np.zeros((input_count, sample_count, sample_count, channel_count))
        for pattern, index in zip(patterns, input_indices, strict=True):
            response = _compute_impulse_response(predictor, projection, sample_count, index)
            response = response @ whitening
            for start in range(sample_count):
                pattern[start, start:] = response[: sample_count - start]
        basis = patterns.reshape(-1, whitened.size).T
        errors, _, rank, _ = np.linalg.lstsq(basis, whitened.ravel(), rcond=None)
        return float(np.sum((whitened.ravel() - basis @ errors) ** 2) - (whitened.size - rank))

    sensor_misfit = min(compute_unexplained_energy([channel]) for channel in explanation.channels)
    command_misfit = compute_unexplained_energy(range(channel_count, predictor.input_count))
    likelier: Origin = "sensory" if sensor_misfit < command_misfit else "semantic"
    is_plausible = (
        min(sensor_misfit, command_misfit) < MAX_UNEXPLAINED_FRACTION * excess_energy
        or likelier == explanation.suggested_origin
    )
    if is_plausible and abs(sensor_misfit - command_misfit) > MIN_CHI_SQUARE:
        return likelier
    autocovariance = np.sum(whitened[1:] * whitened[:-1])
    is_sensor_noise = (
        autocovariance < MAX_SENSOR_NOISE_AUTOCORRELATION * excess_energy
        and command_misfit > 2 * MAX_UNEXPLAINED_FRACTION * excess_energy
    )
    return "sensory" if is_sensor_noise else "unknown"


def _compute_impulse_response(
    predictor: PredictorComponent, projection: Projection, sample_count: int, input_index: int
) -> FloatArray:
    """Return `PredictorKind.NEXT` residuals (sample, channel) for a unit impulse in one input.

    The predictor is linearized at the training mean, after a long constant history.
    """
    values = np.zeros((sample_count + 1, predictor.input_count))
    age = np.full(sample_count + 1, 1e6)
    values[1, input_index], age[0] = IMPULSE_SIZE, 0
    context = ContextFeatures(predictor.hidden_layer, predictor.effective_rate)
    residuals = projection(context.compute_features(values, age))
    next_residuals = residuals.reshape(len(values), len(PredictorKind), -1)[:, PredictorKind.NEXT]
    return (next_residuals[1:] - next_residuals[0]) / IMPULSE_SIZE
