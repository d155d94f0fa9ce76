"""Compares all statistics with their thresholds, and raises warnings and alarms."""

import numpy as np
from numpy.typing import NDArray

from ood_monitor.detection.explanation import explain_alarm
from ood_monitor.detection.extrapolation import ThresholdScaler
from ood_monitor.detection.labels import SignalLabels
from ood_monitor.detection.origin import OriginClassifier
from ood_monitor.detection.precompile import compile_published_in_background
from ood_monitor.detection.predictors.linear import PredictionResiduals
from ood_monitor.detection.statistics.bank import MAX_BLOCK_SAMPLES, StatisticBank
from ood_monitor.detection.timing import MIN_SIGNIFICANT_TIMING_ERROR
from ood_monitor.detection.tuning import tune_detection
from ood_monitor.model import Model
from ood_monitor.model.predictor import PredictorKind
from ood_monitor.model.statistic_config import Source
from ood_monitor.protocol.alarm import PREDICTION_BASES, WARNING_SCORE, Alarm, Assessment
from ood_monitor.signals.samples import (
    RESTART_COLUMN,
    BoolArray,
    FloatArray,
    Samples,
    get_row_width,
)
from ood_monitor.utils.jit import jit_kernel

# A warning or an alarm stays active until scores have been under its threshold for this long.
HOLD_SECONDS = 2.0
# A fault's onset is when its statistic was last under this fraction of its warning threshold.
ONSET_THRESHOLD_FRACTION = 0.45
# In warning thresholds. A statistic that is larger, or NaN, reads as this: finite, and alarming.
MAX_LEVEL = 1e9
# The predictor behind each of PREDICTION_BASES but the last, which is the training range.
BASIS_PREDICTORS = [PredictorKind.NEXT, PredictorKind.CROSS, PredictorKind.RESPONSE]
# Each source's index in PREDICTION_BASES, where that isn't 0.
BASIS_INDICES = {
    Source.CROSS: 1,
    Source.TREND: 1,
    Source.RESPONSE: 2,
    Source.ABOVE_RANGE: 3,
    Source.BELOW_RANGE: 3,
    Source.BELOW_RANGE_RATIO: 3,
}
# Severities, which also index the thresholds' rows.
_WARNING, _ALARM = range(2)


@jit_kernel()
def _score_statistics(
    statistics: FloatArray,
    thresholds: FloatArray,
    alarm_scales: FloatArray,
    detector_indices: NDArray[np.int64],
    time: FloatArray,
    age: FloatArray,
    hold_samples: float,
    onset_times: FloatArray,
    remaining_hold: FloatArray,
) -> tuple[FloatArray, BoolArray, FloatArray]:
    """Return for each sample: the detectors' scores, [warning, alarm] flags, and any new event.

    An event is (severity, column, onset time), or -1s if none begins. A score is WARNING_SCORE at
    the warning threshold, and 1 at the alarm threshold times `alarm_scales`. In place, divides
    `statistics` by the warning thresholds and updates `onset_times` and `remaining_hold`.
    """
    scores = np.zeros((len(time), detector_indices.max() + 1))
    active, events = np.empty((len(time), 2), np.bool_), np.full((len(time), 3), -1.0)
    for t in range(len(time)):
        max_column, max_score = 0, 0.0
        for k in range(thresholds.shape[1]):
            level = statistics[t, k] / thresholds[_WARNING, k]
            statistics[t, k] = level = level if level < MAX_LEVEL else MAX_LEVEL
            score = WARNING_SCORE * level
            if level > 1:
                alarm_level = thresholds[_ALARM, k] / thresholds[_WARNING, k] * alarm_scales[t, k]
                score = level / alarm_level
                if score < 1:
                    excess = (1 - WARNING_SCORE) * (1 - 1 / level) / (1 - 1 / alarm_level)
                    score = WARNING_SCORE + excess
            scores[t, detector_indices[k]] = max(scores[t, detector_indices[k]], score)
            if level < ONSET_THRESHOLD_FRACTION or age[t] == 0:
                onset_times[k] = time[t]
            if score > max_score:
                max_column, max_score = k, score
        for severity, limit in enumerate((WARNING_SCORE, 1.0)):
            if max_score >= limit and remaining_hold[severity] <= 0:
                events[t, 0], events[t, 1] = severity, max_column
                events[t, 2] = onset_times[max_column]
            remaining_hold[severity] = (
                hold_samples if max_score >= limit else remaining_hold[severity] - 1
            )
            active[t, severity] = remaining_hold[severity] > 0
    return scores, active, events


class Monitor:
    """Scores samples in order. The result doesn't depend on how they are split into blocks.

    `detectors` names the columns of the scores. With `with_bands`, each assessment also has the
    predictions and their standard deviations.
    """

    def __init__(self, model: Model, with_bands: bool = False) -> None:
        self._profile, self._with_bands = model.profile, with_bands
        self._labels, self._channel_names = SignalLabels(model), list(model.profile.state)
        self._detection = detection = tune_detection(model)
        calibration, self._columns = detection.calibration, detection.statistics.columns
        self._thresholds = calibration.thresholds
        disturbed_peaks = calibration.disturbed_peaks
        # The statistics that a bad network alone can raise to a warning.
        self._is_timing_sensitive = calibration.warning_thresholds < (
            0.0 if disturbed_peaks is None else disturbed_peaks
        )
        self._hold_samples = HOLD_SECONDS * detection.signals.effective_rate
        self.detectors = tuple(detection.statistics.detector_names)
        self._detector_indices = np.array(
            [self.detectors.index(column.config.name) for column in self._columns]
        )
        self.reset()

    def reset(self) -> None:
        """Clear all statistics, and any active warning or alarm."""
        self._bank = StatisticBank(self._detection)
        self._threshold_scaler = ThresholdScaler(self._detection)
        self._origin_classifier = OriginClassifier(self._detection)
        self._onset_times, self._remaining_hold = np.zeros(len(self._columns)), np.zeros(2)
        self._has_started = False

    def warm_up(self) -> None:
        """Compile, or load from the cache, every kernel that `assess` needs, and then reset."""
        channel_count = len(self._profile.state)
        width = get_row_width(channel_count, len(self._profile.command))
        with compile_published_in_background(self._detection):
            self._bank = StatisticBank(self._detection.drop_published())
            self.assess(Samples(np.zeros((1, width)), channel_count))
        self.reset()
        for row_count in (1, self._profile.detection.window + 1):
            self.assess(Samples(np.zeros((row_count, width)), channel_count))
        self.reset()

    def assess(self, samples: Samples) -> Assessment:
        """Advance the statistics through `samples`, and return their scores, warnings and alarms.

        `samples` must follow those of the previous call.
        """
        if not len(samples):
            no_scores = np.empty((0, len(self.detectors)))
            return Assessment(no_scores, [], np.empty((0, 2), bool), [])
        if not self._has_started:
            samples = Samples(samples.rows.copy(), samples.state_count)
            samples.rows[0, RESTART_COLUMN] = self._has_started = True
        if len(samples) <= MAX_BLOCK_SAMPLES:
            return self._assess_block(samples)
        blocks = [self._assess_block(block) for block in samples.split_blocks(MAX_BLOCK_SAMPLES)]
        bands = [block.bands for block in blocks if block.bands is not None]
        return Assessment(
            np.concatenate([block.scores for block in blocks]),
            [alarm for block in blocks for alarm in block.alarms],
            np.concatenate([block.standing for block in blocks]),
            [warning for block in blocks for warning in block.warnings],
            np.concatenate(bands) if bands else None,
        )

    def _assess_block(self, samples: Samples) -> Assessment:
        """Advance all state through at most MAX_BLOCK_SAMPLES samples; return their assessment."""
        levels, residuals = self._bank.compute_statistics(samples)
        scores, active, events = _score_statistics(
            levels,
            self._thresholds,
            self._threshold_scaler.compute_threshold_scale(residuals),
            self._detector_indices,
            samples.time.copy(),
            residuals.inputs.age,
            self._hold_samples,
            self._onset_times,
            self._remaining_hold,
        )
        warnings: list[Alarm] = []
        alarms: list[Alarm] = []
        for row in (events[:, 0] >= 0).nonzero()[0].tolist():
            severity, column, onset = events[row].tolist()
            is_warning = severity == _WARNING
            alarm = self._build_alarm(
                samples, residuals, row, levels[row], is_warning, int(column), onset
            )
            (warnings if is_warning else alarms).append(alarm)
        self._origin_classifier.record_residuals(residuals)
        bands = self._compute_bands(residuals) if self._with_bands else None
        return Assessment(scores, alarms, active, warnings, bands)

    def _compute_bands(
        self, residuals: PredictionResiduals, rows: slice = slice(None)
    ) -> FloatArray:
        """Return signals and their predictions in physical units: (sample, series, channel).

        The series are the signal, the prediction of each of PREDICTION_BASES, and then the
        standard deviation of each prediction.
        """
        signals, trained = residuals.inputs.signals[rows, None], self._detection.signals
        count = trained.channel_count
        predicted = signals - residuals.raw[rows][:, BASIS_PREDICTORS]
        within_range = signals.clip(trained.min_value[:count], trained.max_value[:count])
        values = np.concatenate([signals, predicted, within_range], axis=1)
        std = np.concatenate([residuals.std[rows][:, BASIS_PREDICTORS], 0 * signals], axis=1)
        return np.concatenate(
            [self._labels.convert_to_physical(values), std * self._labels.scales], axis=1
        )

    def _build_alarm(
        self,
        samples: Samples,
        residuals: PredictionResiduals,
        row: int,
        levels: FloatArray,
        is_warning: bool,
        column: int,
        onset: float,
    ) -> Alarm:
        """Return the Alarm for statistic `column` crossing a threshold at `row` of the block.

        `levels` has that sample's statistics in units of their warning thresholds.
        """
        time, config = float(samples.time[row]), self._columns[column].config
        explanation = explain_alarm(self._columns, levels, column)
        channels, basis = explanation.channels, BASIS_INDICES.get(config.source, 0)
        (bands,) = self._compute_bands(residuals, slice(row, row + 1))
        command_index = self._labels.command_indices[channels[0]]
        is_mistimed = (
            is_warning
            and (time - onset < HOLD_SECONDS / 2 or self._is_timing_sensitive[column])
            and residuals.timing_influence[row] >= MIN_SIGNIFICANT_TIMING_ERROR
        )
        samples_since_onset = round((time - onset) * self._profile.rate)
        return Alarm(
            time=time,
            sample=int(samples.number[row]),
            detector=config.name,
            channels=tuple(self._channel_names[index] for index in channels),
            change="mistimed" if is_mistimed else explanation.change,
            onset=onset,
            origin="unknown"
            if is_mistimed
            else self._origin_classifier.classify_origin(
                residuals, row, samples_since_onset, explanation
            ),
            end=time,
            measured=tuple(bands[0, channels].tolist()),
            expected=tuple(bands[1 + basis, channels].tolist()),
            subject=self._labels.labels[channels[0]],
            basis=PREDICTION_BASES[basis],
            commanded=None if command_index is None else float(samples.applied[row, command_index]),
        )
