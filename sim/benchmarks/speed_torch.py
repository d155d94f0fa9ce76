"""The speed baseline for PEDM: torch inference with the networks of a trained model."""

import numpy as np
import torch

from ood_monitor.detection.predictors.pedm import MAX_LOG_STD, MIN_LOG_STD
from ood_monitor.model.published import PedmComponent
from ood_monitor.signals.samples import FloatArray
from ood_monitor.training.detectors.pedm import MEMBER_COUNT, PARTICLE_COUNT


class TorchPedm:
    """A model's PEDM ensemble in torch, with new random samples at each step.

    As published, each particle goes through its member's network. All particles start from one
    state, so one pass for each member is enough: `shared_passes` selects that faster baseline.
    """

    def __init__(self, pedm: PedmComponent, shared_passes: bool = False) -> None:
        torch.set_num_threads(1)
        layers = [torch.tensor(layer) for layer in pedm.layers]
        self._layers = [(layer[:, -1:].clone(), layer[:, :-1].clone()) for layer in layers]
        self._center, self._gain = pedm.center, pedm.gain
        self._linear = pedm.linear_weights
        self._pass_count = 1 if shared_passes else PARTICLE_COUNT // MEMBER_COUNT

    @torch.inference_mode()
    def score(self, previous_state: FloatArray, command: FloatArray, state: FloatArray) -> float:
        """Return the smallest mean squared error of any particle in predicting `state`.

        The arguments are vectors: the previous state, the command since then, and the current
        state.
        """
        channel_count = len(state)
        inputs = (np.concatenate([previous_state, command]) - self._center) * self._gain
        standardized_state = (state - self._center[:channel_count]) * self._gain[:channel_count]
        linear_residual = torch.from_numpy(
            np.concatenate([inputs, standardized_state, [1]]) @ self._linear
        ).float()
        activations = torch.from_numpy(inputs).float().expand(MEMBER_COUNT, self._pass_count, -1)
        for bias, weights in self._layers[:-1]:
            activations = torch.nn.functional.silu(torch.baddbmm(bias, activations, weights))
        bias, weights = self._layers[-1]
        mean, std_logit = torch.baddbmm(bias, activations, weights).chunk(2, dim=-1)
        log_std = MIN_LOG_STD + (MAX_LOG_STD - MIN_LOG_STD) * torch.sigmoid(std_logit)
        noise = torch.randn(MEMBER_COUNT, PARTICLE_COUNT // MEMBER_COUNT, channel_count)
        return float((mean - linear_residual + log_std.exp() * noise).square().mean(dim=2).min())
