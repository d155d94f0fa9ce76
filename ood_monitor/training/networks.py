"""Small multilayer perceptrons in torch, and the optimizer that trains them.

Callers draw initial weights and batches from their own generators. Nothing here uses torch's global
random state, so concurrent fits are deterministic.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Literal

import numpy as np
import torch
from torch.optim.adam import adam

from ood_monitor.model.published import Float32Array

ACTIVATIONS = {"relu": torch.nn.functional.relu, "silu": torch.nn.functional.silu}


class MlpEnsemble(torch.nn.Module):
    """Multilayer perceptrons of one shape, evaluated together in batched matrix products.

    Each of `layers` has shape (members, inputs + 1, outputs), with the bias as its last input row.
    `activation` follows every layer but the last.
    """

    def __init__(self, layers: Sequence[np.ndarray], activation: Literal["relu", "silu"]) -> None:
        super().__init__()
        self._activation = ACTIVATIONS[activation]
        self.weights = torch.nn.ParameterList(to_tensor(layer[:, :-1]) for layer in layers)
        self.biases = torch.nn.ParameterList(to_tensor(layer[:, -1:]) for layer in layers)
        # Iterating over a ParameterList takes as long as multiplying matrices this small.
        self._layers = list(zip(self.weights, self.biases, strict=True))

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        """Return outputs of shape (members, rows, outputs).

        `inputs` has shape (members, rows, inputs), or (rows, inputs) if the members share them.
        """
        *hidden_layers, (output_weight, output_bias) = self._layers
        values = inputs.expand(len(output_weight), -1, -1)
        for weight, bias in hidden_layers:
            values = self._activation(torch.baddbmm(bias, values, weight))
        return torch.baddbmm(output_bias, values, output_weight)

    def predict(self, inputs: np.ndarray) -> Float32Array:
        """Return the outputs of `forward` for numpy inputs, without recording gradients."""
        with torch.no_grad():
            return self(to_tensor(inputs)).numpy()

    def export_layers(self) -> list[Float32Array]:
        """Return a copy of the parameters, in the layout that the constructor takes."""
        return [torch.cat(layer, dim=1).detach().numpy() for layer in self._layers]


class AdamOptimizer:
    """The state for torch's functional Adam, with its default hyperparameters.

    The class `torch.optim.Adam` imports torch's compiler, which takes longer than most fits here.
    """

    def __init__(self, parameters: Iterable[torch.Tensor]) -> None:
        self._parameters = list(parameters)
        self._first_moments = [torch.zeros_like(tensor) for tensor in self._parameters]
        self._second_moments = [torch.zeros_like(tensor) for tensor in self._parameters]
        self._step_counts = [torch.zeros((), dtype=torch.float32) for _ in self._parameters]

    def step(
        self,
        loss: torch.Tensor,
        learning_rate: float,
        weight_decay: float = 0.0,
        max_gradient_norm: float | None = None,
    ) -> None:
        """Backpropagate the scalar `loss` and update the parameters once.

        `weight_decay` is the coefficient of an L2 penalty. `max_gradient_norm` clips the norm of
        the whole gradient.
        """
        gradients = list(torch.autograd.grad(loss, self._parameters))
        with torch.no_grad():
            divisor = None
            if max_gradient_norm is not None:
                norm = torch.cat([gradient.ravel() for gradient in gradients]).norm()
                divisor = (norm / max_gradient_norm).clamp(min=1)
            adam(
                self._parameters,
                gradients,
                self._first_moments,
                self._second_moments,
                [],
                self._step_counts,
                fused=True,
                grad_scale=divisor,
                amsgrad=False,
                beta1=0.9,
                beta2=0.999,
                lr=learning_rate,
                weight_decay=weight_decay,
                eps=1e-8,
                maximize=False,
            )


@contextmanager
def configure_torch_for_training() -> Iterator[None]:
    """Enable gradients and limit torch to the calling thread, within a block or decorated function.

    With several threads, the order of summation and so the weights would depend on the core count.
    """
    previous_thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.enable_grad():
            yield
    finally:
        torch.set_num_threads(previous_thread_count)


def to_tensor(array: np.ndarray) -> torch.Tensor:
    """Return a contiguous float32 copy of `array` as a tensor."""
    # The clone is in torch's aligned memory. BLAS rounding can depend on alignment.
    return torch.from_numpy(np.ascontiguousarray(array, np.float32)).clone()
