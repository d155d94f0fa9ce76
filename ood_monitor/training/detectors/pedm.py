"""Fits PEDM's probabilistic ensemble to healthy transitions, in torch."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from ood_monitor.detection.predictors.pedm import MAX_LOG_STD, MIN_LOG_STD
from ood_monitor.errors import InputError
from ood_monitor.model.published import Float32Array, PedmComponent
from ood_monitor.signals.samples import BoolArray, FloatArray
from ood_monitor.training.data.standardization import compute_center_and_gain
from ood_monitor.training.networks import (
    AdamOptimizer,
    MlpEnsemble,
    configure_torch_for_training,
    to_tensor,
)

# The published ensemble size, and the published particle count over all members.
MEMBER_COUNT = 5
PARTICLE_COUNT = 1000
# Candidate sizes of the two hidden layers, tried in this order.
HIDDEN_WIDTHS = (32, 64, 128)
# A wider ensemble costs more at run time, so it must lower the validation loss by this many nats
# per channel.
MIN_LOSS_IMPROVEMENT = 0.01

# Fewer transitions can't be split into a training and a validation set.
MIN_TRANSITION_COUNT = 8
# Longer data is subsampled to about these sizes, which bounds memory and validation time.
MAX_TRANSITION_COUNT = 65536
MAX_VALIDATION_ROW_COUNT = 1024

BATCH_SIZE = 128
# The learning rate decays quadratically from this value.
INITIAL_LEARNING_RATE = 0.01
# Keeps a batch with outliers from destabilizing the likelihood's variance terms.
MAX_GRADIENT_NORM = 1.0
# The tightest of these three bounds the duration of a fit. Multiplications are counted over one
# member's forward passes.
MAX_EPOCH_COUNT = 60
MAX_STEP_COUNT = 1200
MAX_MULTIPLICATION_COUNT = 1.2e9
# Training runs in rounds, each followed by a validation. It stops early after several rounds in a
# row without a new lowest validation loss.
ROUND_COUNT = 12
MAX_ROUNDS_WITHOUT_IMPROVEMENT = 4


class _Checkpoint(NamedTuple):
    """An ensemble's exported layers, and their validation loss in nats per channel."""

    layers: list[Float32Array]
    loss: float


def fit_pedm(
    segments: list[FloatArray],
    commands: list[FloatArray],
    hidden_widths: Sequence[int] = HIDDEN_WIDTHS,
) -> PedmComponent:
    """Return PEDM's linear model and ensemble, fitted to predict each state from the previous one.

    Each segment is a gapless run of shape (samples, channels). Row t of its `commands` is the
    command that led to its row t. Constant channels don't contribute to the loss.
    """
    inputs, next_states = _sample_transitions(segments, commands)
    channel_count = next_states.shape[1]
    center, gain = compute_center_and_gain(inputs)
    inputs = (inputs - center) * gain
    next_states = (next_states - center[:channel_count]) * gain[:channel_count]
    residual_matrix, residuals = _fit_linear_model(inputs, next_states)
    layers, loss = _select_ensemble(inputs, residuals, hidden_widths)
    noise_shape = (MEMBER_COUNT, channel_count, PARTICLE_COUNT // MEMBER_COUNT)
    return PedmComponent(
        hidden_width=layers[0].shape[2],
        held_out_loss=loss,
        standardization=np.array([center, gain]),
        linear_weights=residual_matrix,
        first_layer=layers[0],
        second_layer=layers[1],
        output_layer=layers[2],
        particle_noise=np.random.default_rng(0).standard_normal(noise_shape, dtype=np.float32),
    )


def _sample_transitions(
    segments: list[FloatArray], commands: list[FloatArray]
) -> tuple[FloatArray, FloatArray]:
    """Return rows of [state, command] and their next states, subsampled and in time order."""
    transition_count = sum(max(len(segment) - 1, 0) for segment in segments)
    if transition_count < MIN_TRANSITION_COUNT:
        raise InputError(
            f"too little data: PEDM needs {MIN_TRANSITION_COUNT} pairs of consecutive samples, "
            f"and has {transition_count}"
        )
    rng, keep_probability = np.random.default_rng(0), MAX_TRANSITION_COUNT / transition_count
    inputs, next_states = [], []
    for segment, segment_commands in zip(segments, commands, strict=True):
        rows = np.flatnonzero(rng.random(max(len(segment) - 1, 0)) < keep_probability)
        inputs.append(np.hstack([segment[rows], segment_commands[rows + 1]]))
        next_states.append(segment[rows + 1])
    return np.vstack(inputs), np.vstack(next_states)


def _fit_linear_model(inputs: FloatArray, next_states: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Fit the change of state by ridge regression.

    Return the matrix that maps [inputs, next state, 1] to the standardized residual, and those
    residuals, of shape (rows, channels).
    """
    row_count, input_count = inputs.shape
    channel_count = next_states.shape[1]
    changes = next_states - inputs[:, :channel_count]
    mean_change = changes.mean(axis=0)
    # The penalty prevents overfitting a short recording, and vanishes as rows outnumber inputs.
    penalty = input_count**2 / row_count * np.eye(input_count)
    coefficients = np.linalg.solve(inputs.T @ inputs + penalty, inputs.T @ changes)
    residuals = changes - mean_change - inputs @ coefficients
    # Without a floor, an almost exactly predicted channel would turn rounding into large errors.
    scale = np.maximum(residuals.std(axis=0), 0.01 * np.abs(changes).mean(axis=0) + 1e-6)
    residual_matrix = np.vstack(
        [-coefficients - np.eye(input_count, channel_count), np.eye(channel_count), -mean_change]
    )
    return residual_matrix / scale, residuals / scale


def _select_ensemble(
    inputs: FloatArray, residuals: FloatArray, hidden_widths: Sequence[int]
) -> _Checkpoint:
    """Train ensembles of increasing width, and return the last that improved validation loss."""
    # Adjacent rows are correlated, so every fifth of 40 contiguous blocks is held out whole.
    is_held_out = np.arange(len(inputs)) * 40 // len(inputs) % 5 == 4
    is_held_out[-1] = True
    stride = math.ceil(is_held_out.sum() / MAX_VALIDATION_ROW_COUNT)
    rows = np.hstack([inputs, residuals])
    training_rows = to_tensor(rows[~is_held_out])
    validation_rows = to_tensor(rows[np.flatnonzero(is_held_out)[::stride]])
    best = _Checkpoint([], math.inf)
    for width in hidden_widths:
        candidate = _train_ensemble(training_rows, validation_rows, residuals.any(axis=0), width)
        if candidate.loss > best.loss - MIN_LOSS_IMPROVEMENT:
            break
        best = candidate
    return best


@configure_torch_for_training()
def _train_ensemble(
    training_rows: torch.Tensor, validation_rows: torch.Tensor, is_varying: BoolArray, width: int
) -> _Checkpoint:
    """Train on rows of [inputs, residuals]; return the checkpoint with the lowest validation loss.

    `is_varying` marks the channels that count in the loss. Each member draws its own batches.
    """
    rng, channel_count = np.random.default_rng(0), len(is_varying)
    input_count = training_rows.shape[1] - channel_count
    ensemble = MlpEnsemble(_initialize_layers(input_count, width, is_varying, rng), "silu")
    optimizer = AdamOptimizer(ensemble.parameters())
    channel_weights = to_tensor(is_varying / max(int(is_varying.sum()), 1))

    def compute_loss(rows: torch.Tensor) -> torch.Tensor:
        """Return the ensemble's negative log-likelihood on `rows` of [inputs, residuals]."""
        outputs = ensemble(rows[..., :input_count])
        return compute_gaussian_loss(outputs, rows[..., input_count:], channel_weights)

    def create_checkpoint() -> _Checkpoint:
        """Return a copy of the ensemble's current layers, with their validation loss."""
        with torch.no_grad():
            return _Checkpoint(ensemble.export_layers(), compute_loss(validation_rows).item())

    multiplications_per_step = BATCH_SIZE * width * (input_count + width + 2 * channel_count)
    step_count = min(
        MAX_STEP_COUNT,
        MAX_EPOCH_COUNT * len(training_rows) / BATCH_SIZE,
        MAX_MULTIPLICATION_COUNT / multiplications_per_step,
    )
    round_shape = (math.ceil(step_count / ROUND_COUNT), MEMBER_COUNT, BATCH_SIZE)
    best, best_round = create_checkpoint(), -1
    for round_index in range(ROUND_COUNT):
        learning_rate = INITIAL_LEARNING_RATE * (1 - round_index / ROUND_COUNT) ** 2
        for batch_indices in torch.from_numpy(rng.integers(len(training_rows), size=round_shape)):
            loss = compute_loss(training_rows[batch_indices])
            optimizer.step(loss, learning_rate, max_gradient_norm=MAX_GRADIENT_NORM)
        checkpoint = create_checkpoint()
        if checkpoint.loss < best.loss:
            best, best_round = checkpoint, round_index
        elif round_index - best_round == MAX_ROUNDS_WITHOUT_IMPROVEMENT:
            break
    return best


def compute_gaussian_loss(
    outputs: torch.Tensor, targets: torch.Tensor, channel_weights: torch.Tensor
) -> torch.Tensor:
    """Return the Gaussian negative log-likelihood of `targets` in nats, without its constant term.

    `outputs` has shape (members, rows, 2 * channels): the means, then logits that a sigmoid maps to
    bounded log standard deviations. The result is weighted over channels, and averaged otherwise.
    """
    means, logits = outputs.chunk(2, dim=-1)
    # Elementwise functions are several times faster on contiguous tensors.
    log_std = MIN_LOG_STD + (MAX_LOG_STD - MIN_LOG_STD) * logits.contiguous().sigmoid()
    z_scores = (means - targets) * torch.exp(-log_std)
    return (torch.addcmul(log_std, z_scores, z_scores, value=0.5) @ channel_weights).mean()


def _initialize_layers(
    input_count: int, width: int, is_varying: BoolArray, rng: np.random.Generator
) -> list[FloatArray]:
    """Return an ensemble's initial layers, which predict residuals of mean 0 and deviation 1.

    The hidden layers are random. Channels not in `is_varying` start at the smallest deviation.
    """
    hidden_layers = [
        rng.normal(size=(MEMBER_COUNT, fan_in + 1, width)) / math.sqrt(fan_in + 1)
        for fan_in in (input_count, width)
    ]
    channel_count = len(is_varying)
    output_layer = np.zeros((MEMBER_COUNT, width + 1, 2 * channel_count))
    unit_std_logit = math.log(-MIN_LOG_STD / MAX_LOG_STD)
    output_layer[:, -1, channel_count:] = np.where(is_varying, unit_std_logit, -20.0)
    return [*hidden_layers, output_layer]
