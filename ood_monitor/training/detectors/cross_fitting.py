"""Fits every detector once without each fold, to score that fold, and once on all the data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from ood_monitor.detection.predictors.linear import PredictionResiduals, Predictor
from ood_monitor.detection.signals import DetectorInputs, SignalPreprocessor
from ood_monitor.detection.statistics.published import PublishedSource
from ood_monitor.errors import InputError
from ood_monitor.model.detection import DetectorSet
from ood_monitor.model.predictor import VARIANCE_TERM_COUNT, PredictorComponent, PredictorKind
from ood_monitor.model.published import DexterComponent, PedmComponent
from ood_monitor.model.signals import SignalsComponent
from ood_monitor.profile import Profile
from ood_monitor.signals.samples import FloatArray, Samples
from ood_monitor.training.data.splitting import (
    TARGET_BLOCK_COUNT,
    Block,
    concatenate_folds,
    simulate_restarts,
)
from ood_monitor.training.detectors.dexter import fit_dexter
from ood_monitor.training.detectors.pedm import fit_pedm
from ood_monitor.training.detectors.predictor import create_hidden_layer, fit_residual_weights
from ood_monitor.training.detectors.signals import fit_signals
from ood_monitor.training.detectors.statistics import fit_statistics
from ood_monitor.training.detectors.variance import (
    fit_variance_weights,
    fit_whitening,
    measure_resolution,
)
from ood_monitor.utils.threads import map_in_threads

# Samples times channels. Fitting gains little from more; calibration always uses all the data.
MAX_VALUE_COUNT = 3_000_000
# Enough samples to estimate the mean and deviation of DEXTER's and PEDM's scores.
SCORE_SAMPLE_COUNT = 4000
# The lower bounds of those deviations. With few channels some particle nearly always matches, so
# PEDM's score is mostly 0, with spikes.
MIN_DEXTER_SCORE_STD, MIN_PEDM_SCORE_STD = 0.005, 0.05

SampleRecord = TypeVar("SampleRecord", DetectorInputs, PredictionResiduals)
Published = TypeVar("Published", DexterComponent, PedmComponent)


@dataclass(frozen=True)
class CrossFit:
    """By fold, the detectors that were fitted without it; and those fitted to all folds."""

    held_out: dict[int, DetectorSet]
    final: DetectorSet


def fit_detectors(profile: Profile, blocks: Sequence[Block]) -> CrossFit:
    """Return all detectors, cross-fitted to `blocks`, or raise InputError if they can't be."""
    folds = concatenate_folds(
        blocks, MAX_VALUE_COUNT // (len(profile.state) + len(profile.command))
    )
    run_count = len({block.run_index for block in blocks})
    signals = fit_signals(profile, Samples.concatenate(folds), run_count)
    predictors = _fit_predictors(signals, folds)
    del folds

    fold_inputs = _prepare_held_out_inputs(signals, blocks)
    predictors = _fit_error_models(predictors, signals, fold_inputs)
    run_seconds = _measure_long_run_samples(blocks) / signals.effective_rate
    statistics = fit_statistics(
        _compute_held_out_residuals(predictors, signals, fold_inputs), signals, run_seconds
    )
    del fold_inputs

    dexters, pedms = _fit_published_detectors(profile, signals, blocks)

    def combine_detectors(predictor_index: int, published_index: int) -> DetectorSet:
        """Return a DetectorSet of one of `predictors`, and DEXTER and PEDM at `published_index`."""
        return DetectorSet(
            signals=signals,
            predictor=predictors[predictor_index],
            statistics=statistics,
            dexter=dexters[published_index],
            pedm=pedms[published_index],
        )

    fold_numbers = sorted({block.fold for block in blocks})
    held_out = {fold: combine_detectors(i, i % 2) for i, fold in enumerate(fold_numbers)}
    return CrossFit(held_out, combine_detectors(-1, -1))


def _fit_predictors(
    signals: SignalsComponent, folds: Sequence[Samples]
) -> list[PredictorComponent]:
    """Return a predictor fitted without each fold, then one fitted to all folds.

    Their error scales, variance weights and whitening are placeholders for `_fit_error_models`.
    """
    channel_count, effective_rate = signals.channel_count, signals.effective_rate
    hidden_layer = create_hidden_layer(channel_count, signals.command_count)
    fits = fit_residual_weights(_preprocess_folds(signals, folds), hidden_layer, effective_rate)
    return [
        PredictorComponent(
            effective_rate=effective_rate,
            hidden_layer=hidden_layer,
            typical_own_error=np.ones(channel_count),
            whitening=np.eye(channel_count),
            variance_weights=np.ones((len(PredictorKind), VARIANCE_TERM_COUNT, channel_count)),
            residual_weights=weights,
        )
        for weights in fits
    ]


def _prepare_held_out_inputs(
    signals: SignalsComponent, blocks: Sequence[Block]
) -> list[DetectorInputs]:
    """Return each fold's inputs, followed by simulated restarts, subsampled to bound memory."""
    folds = concatenate_folds(
        blocks, MAX_VALUE_COUNT // len(PredictorKind) // signals.channel_count
    )
    restart_count = 2 * TARGET_BLOCK_COUNT // len(folds)
    extended = [
        Samples.concatenate([fold, simulate_restarts(fold, signals.rate, restart_count)])
        for fold in folds
    ]
    return _preprocess_folds(signals, extended)


def _fit_error_models(
    predictors: list[PredictorComponent],
    signals: SignalsComponent,
    fold_inputs: Sequence[DetectorInputs],
) -> list[PredictorComponent]:
    """Return `predictors` with one shared error scale, variance model and whitening.

    Each of those is fitted to held-out residuals that were computed with the ones before it. Raises
    InputError if no state channel ever changes.
    """
    residuals = _compute_held_out_residuals(predictors, signals, fold_inputs)
    if not residuals.updated.any():
        raise InputError("no usable channel: no state channel ever changes in these recordings")
    own_error = np.abs(residuals.compensated[:, PredictorKind.OWN]).mean(axis=0)
    own_error = np.maximum(own_error, measure_resolution(residuals) / 4)
    predictors = [replace(predictor, typical_own_error=own_error) for predictor in predictors]

    weights = fit_variance_weights(_compute_held_out_residuals(predictors, signals, fold_inputs))
    predictors = [replace(predictor, variance_weights=weights) for predictor in predictors]

    whitening = fit_whitening(_compute_held_out_residuals(predictors, signals, fold_inputs))
    return [replace(predictor, whitening=whitening) for predictor in predictors]


def _compute_held_out_residuals(
    predictors: Sequence[PredictorComponent],
    signals: SignalsComponent,
    fold_inputs: Sequence[DetectorInputs],
) -> PredictionResiduals:
    """Return all folds' residuals, each from the predictor that was fitted without it."""

    def predict_fold(fold: int) -> PredictionResiduals:
        """Return the residuals of `fold`'s inputs, from the predictor fitted without it."""
        return Predictor(predictors[fold], signals)(fold_inputs[fold])

    return _concatenate_records(map_in_threads(predict_fold, range(len(fold_inputs))))


def _measure_long_run_samples(blocks: Sequence[Block]) -> float:
    """Return the 90th percentile of the number of samples between restarts."""
    restart = np.concatenate([block.samples.restart for block in blocks])
    return float(np.quantile(np.diff(np.flatnonzero(np.append(restart, True))), 0.9))


def _fit_published_detectors(
    profile: Profile, signals: SignalsComponent, blocks: Sequence[Block]
) -> tuple[list[DexterComponent], list[PedmComponent]]:
    """Return DEXTER and PEDM, each fitted without the even folds, without the odd, and to all.

    They are slow to fit, so they are cross-fitted on halves instead of single folds.
    """
    inputs = _preprocess_folds(
        signals, concatenate_folds(blocks, MAX_VALUE_COUNT // signals.channel_count)
    )
    datasets = [
        _split_at_restarts(_concatenate_records(folds))
        for folds in (inputs[1::2], inputs[0::2], inputs)
    ]
    jobs: list[Callable[[], Any]] = [
        partial(fit_pedm, *datasets[-1]),
        *(
            partial(fit_dexter, segments, profile.detection, 1 / profile.rate)
            for segments, _ in datasets
        ),
    ]
    results: list[Any] = map_in_threads(lambda job: job(), jobs)
    final_pedm, *dexters = results
    # The halves stand in for the final ensemble, so they take its width.
    half_pedms = map_in_threads(
        lambda dataset: fit_pedm(*dataset, [final_pedm.hidden_width]), datasets[:2]
    )
    score_inputs = _preprocess_folds(signals, concatenate_folds(blocks, SCORE_SAMPLE_COUNT))
    return (
        _fit_score_moments(dexters, score_inputs, MIN_DEXTER_SCORE_STD),
        _fit_score_moments([*half_pedms, final_pedm], score_inputs, MIN_PEDM_SCORE_STD),
    )


def _fit_score_moments(
    components: list[Published], fold_inputs: Sequence[DetectorInputs], min_std: float
) -> list[Published]:
    """Return copies of `components` whose `score_moments` are measured on held-out folds.

    `components[0]` scores the even folds and `components[1]` the odd. The standard deviation is at
    least `min_std`.
    """
    scores = np.concatenate(
        [
            PublishedSource(components[fold % 2]).compute_scores(inputs)
            for fold, inputs in enumerate(fold_inputs)
        ]
    )
    moments = np.array([np.nanmean(scores), max(np.nanstd(scores), min_std)])
    return [replace(component, score_moments=moments) for component in components]


def _split_at_restarts(inputs: DetectorInputs) -> tuple[list[FloatArray], list[FloatArray]]:
    """Return the signals, and the commands, as lists of unbroken segments."""
    cuts = np.flatnonzero(inputs.restart)[1:]
    return np.split(inputs.signals, cuts), np.split(inputs.commands, cuts)


def _preprocess_folds(signals: SignalsComponent, folds: Sequence[Samples]) -> list[DetectorInputs]:
    """Return each fold's standardized inputs, each from a new SignalPreprocessor."""
    return [SignalPreprocessor(signals)(fold) for fold in folds]


def _concatenate_records(records: Sequence[SampleRecord]) -> SampleRecord:
    """Return one record whose every array is those of `records`, concatenated over samples."""
    concatenated = []
    for field in fields(records[0]):
        values = [getattr(record, field.name) for record in records]
        is_nested = isinstance(values[0], DetectorInputs)
        concatenated.append(_concatenate_records(values) if is_nested else np.concatenate(values))
    return type(records[0])(*concatenated)  # type: ignore[arg-type]
