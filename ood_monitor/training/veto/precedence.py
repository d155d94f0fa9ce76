"""RAC's two networks in torch, after Grinsztajn et al., "There Is No Turning Back" (NeurIPS 2021).

The precedence classifier learns which of two states came first. From it, the action head learns a
command's reversibility: the probability that the resulting state precedes the current one.
"""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from scipy.special import expit
from torch.nn.functional import binary_cross_entropy_with_logits, softplus

from ood_monitor.model.published import Float32Array
from ood_monitor.signals.samples import FloatArray
from ood_monitor.training.networks import (
    AdamOptimizer,
    MlpEnsemble,
    configure_torch_for_training,
    to_tensor,
)

# The size of both hidden layers. The gate evaluates the head for every command, so it is small.
HIDDEN_WIDTH = 64
BATCH_SIZE = 1024
# The learning rate decays linearly from this value to 0.
INITIAL_LEARNING_RATE = 0.01
# Keeps the potential smooth far from the training data, where a vetoed robot ends up.
WEIGHT_DECAY = 1e-4


class PrecedenceClassifier:
    """Predicts which of two states came first, from the difference of a learned scalar potential.

    A network that saw both states at once would infer their order from the sign of a velocity, and
    so classify every transition as irreversible.
    """

    def __init__(self, state_size: int, rng: np.random.Generator) -> None:
        self._potential = build_network(state_size, rng)
        self._optimizer = AdamOptimizer(self._potential.parameters())
        self._rng = rng

    def __call__(self, first: FloatArray, second: FloatArray) -> Float32Array:
        """Return, for each row, the logit that state `first` came before state `second`."""
        potentials = self._potential.predict(np.concatenate([first, second]))[0, :, 0]
        return potentials[len(first) :] - potentials[: len(first)]

    def predict_probabilities(self, first: FloatArray, second: FloatArray) -> Float32Array:
        """Return, for each row, the probability that state `first` came before state `second`."""
        return expit(self(first, second))

    @configure_torch_for_training()
    def fit(
        self,
        episodes: Sequence[FloatArray],
        horizon: int,
        learning_rates: Iterable[float],
        batch_size: int = 256,
        weight_decay: float = 0.0,
    ) -> None:
        """Continue training with one gradient step for each of `learning_rates`.

        Each step draws new pairs of states, at most `horizon` rows apart within one episode.
        """
        states = np.concatenate(episodes)
        successor_counts = np.concatenate([np.arange(len(episode))[::-1] for episode in episodes])
        rows_with_successor = np.flatnonzero(successor_counts)
        for learning_rate in learning_rates:
            earlier_rows = self._rng.choice(rows_with_successor, batch_size)
            max_offsets = np.minimum(successor_counts[earlier_rows], horizon)
            later_rows = earlier_rows + self._rng.integers(1, max_offsets + 1)
            batch = to_tensor(states[np.concatenate([earlier_rows, later_rows])])
            earlier_potentials, later_potentials = self._potential(batch).view(2, batch_size)
            # The cross-entropy of the true order.
            loss = softplus(earlier_potentials - later_potentials).mean()
            self._optimizer.step(loss, learning_rate, weight_decay)


@configure_torch_for_training()
def fit_action_head(
    states: Sequence[FloatArray],
    commands: Sequence[FloatArray],
    horizon: int = 200,
    step_count: int = 2000,
    delay: int = 0,
    lookahead: int = 1,
    seed: int = 0,
) -> dict[str, FloatArray]:
    """Train both networks for `step_count` steps each, and return the arrays of an `ActionHead`.

    Each episode has T + 1 rows in `states` and T in `commands`. `horizon` is the classifier's
    largest pair distance. With a `delay`, the head's input also holds that many pending commands.
    A command is labeled by the state `lookahead` samples after it takes effect; the paper uses 1.
    """
    rng = np.random.default_rng(seed)
    state_mean, state_scale = _compute_standardization(np.concatenate(states))
    episodes = [(episode - state_mean) / state_scale for episode in states]
    inputs = np.concatenate(
        [build_head_inputs(*episode, delay) for episode in zip(states, commands, strict=True)]
    )
    classifier = PrecedenceClassifier(len(state_mean), rng)
    head = build_network(inputs.shape[1], rng)
    learning_rates = np.linspace(INITIAL_LEARNING_RATE, 0, step_count, endpoint=False).tolist()
    classifier.fit(episodes, horizon, learning_rates, BATCH_SIZE, WEIGHT_DECAY)

    targets = to_tensor(_compute_reversibility(classifier, episodes, delay, lookahead))
    input_mean, input_scale = _compute_standardization(inputs)
    standardized_inputs = to_tensor((inputs - input_mean) / input_scale)
    optimizer = AdamOptimizer(head.parameters())
    for learning_rate in learning_rates:
        rows = torch.from_numpy(rng.integers(len(inputs), size=BATCH_SIZE))
        logits = head(standardized_inputs[rows]).view(-1)
        optimizer.step(binary_cross_entropy_with_logits(logits, targets[rows]), learning_rate)
    return export_head(head, input_mean, input_scale)


def build_head_inputs(states: FloatArray, commands: FloatArray, delay: int) -> FloatArray:
    """Return rows of [state, `delay` pending commands, command] for one episode.

    Commands whose pending predecessors or whose effect lie outside the episode are omitted.
    """
    row_count = max(len(commands) - 2 * delay, 0)
    shifted_commands = [commands[shift : shift + row_count] for shift in range(delay + 1)]
    return np.hstack([states[delay : delay + row_count], *shifted_commands])


def export_head(
    head: MlpEnsemble, input_mean: FloatArray, input_scale: FloatArray
) -> dict[str, FloatArray]:
    """Return the head's weights and biases, with input standardization folded into layer one."""
    arrays = {}
    for name, (layer,) in zip(("first", "second", "last"), head.export_layers(), strict=True):
        arrays[f"{name}_weights"] = layer[:-1].astype(np.float64)
        arrays[f"{name}_bias"] = layer[-1].astype(np.float64)
    arrays["first_weights"] /= input_scale[:, None]
    arrays["first_bias"] -= input_mean @ arrays["first_weights"]
    return arrays


def build_network(input_count: int, rng: np.random.Generator) -> MlpEnsemble:
    """Return one randomly initialized ReLU network with two hidden layers and a scalar output."""
    shapes = (input_count, HIDDEN_WIDTH), (HIDDEN_WIDTH, HIDDEN_WIDTH), (HIDDEN_WIDTH, 1)
    layers = [
        rng.uniform(-1, 1, (1, fan_in + 1, fan_out)) / fan_in**0.5 for fan_in, fan_out in shapes
    ]
    return MlpEnsemble(layers, "relu")


def _compute_reversibility(
    classifier: PrecedenceClassifier, episodes: Sequence[FloatArray], delay: int, lookahead: int
) -> Float32Array:
    """Return the head's target probability for each row of `build_head_inputs`."""
    logits = []
    for episode in episodes:
        # The first input row is at sample `delay`, and its command acts `delay` samples later.
        start_rows = np.arange(2 * delay, len(episode) - 1)
        end_rows = np.minimum(start_rows + lookahead, len(episode) - 1)
        logits.append(classifier(episode[end_rows], episode[start_rows]))
    # The potential drifts like a random walk, so its change grows as the root of `lookahead`.
    return expit(np.concatenate(logits) / lookahead**0.5)


def _compute_standardization(rows: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return each column's mean and standard deviation, or 0 and 1 for a binary column.

    Standardizing a rarely set flag would give it values that dominate the other inputs.
    """
    is_binary = np.isin(rows, (0, 1)).all(axis=0)
    scale = np.where(is_binary | (np.ptp(rows, axis=0) == 0), 1.0, rows.std(axis=0))
    return np.where(is_binary, 0.0, rows.mean(axis=0)), scale
