"""PyTorch victims. Imported only when the user has PyTorch loaded."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import torch

from isorobust.estimators.victims import Function, Route, Victim, call_numpy, first_output


class TorchVictim(Victim):
    """A `torch.nn.Module`, or a function of PyTorch tensors."""

    differentiable = True
    ends_in_softmax = False

    def predict(self, clouds: np.ndarray, *faces: np.ndarray) -> np.ndarray:
        with torch.no_grad(), _SoftmaxInputs() as softmaxes:
            output = self._output(self._tensor(clouds), faces)
        self.ends_in_softmax = softmaxes.input_of(output) is not None
        return _array(output)

    def weights(self) -> list[np.ndarray]:
        is_module = isinstance(self.model, torch.nn.Module)
        return [_array(weight) for weight in self.model.state_dict().values()] if is_module else []

    def routes(self) -> list[Route]:
        return [self._route]

    def _route(self, clouds: tf.Tensor, *faces: tf.Tensor) -> tuple[tf.Tensor, bool]:
        # PyTorch's own graph carries over from the forward pass, so no pass runs twice.
        kept: list[torch.Tensor] = []

        def forward(array: np.ndarray, *triangles: np.ndarray) -> np.ndarray:
            inputs = self._tensor(array).requires_grad_(self.records_gradient)
            with torch.set_grad_enabled(self.records_gradient):
                kept[:] = self._logits(inputs, triangles), inputs
            return _array(kept[0])

        def backward(upstream: np.ndarray) -> np.ndarray:
            logits, inputs = kept
            weights = torch.tensor(upstream).to(logits)
            return _array(torch.autograd.grad(logits, inputs, weights)[0])

        @tf.custom_gradient
        def logits(inputs: tf.Tensor) -> tuple[tf.Tensor, Function]:
            output = call_numpy(forward, inputs, *faces)
            return output, lambda upstream: call_numpy(backward, upstream)

        return logits(clouds), self.ends_in_softmax

    def _logits(self, clouds: torch.Tensor, faces: Sequence[np.ndarray]) -> torch.Tensor:
        if not self.ends_in_softmax:
            return self._output(clouds, faces)
        with _SoftmaxInputs() as softmaxes:
            return softmaxes.input_of(self._output(clouds, faces))

    def _output(self, clouds: torch.Tensor, faces: Sequence[np.ndarray]) -> torch.Tensor:
        # A copy, since the model may write into its argument.
        clouds = self.preprocess(clouds.clone())
        clouds = clouds.mT.contiguous() if self.channels_first else clouds
        triangles = (torch.tensor(each, dtype=torch.long, device=clouds.device) for each in faces)
        with _evaluating(self.model):
            return first_output(self.call(clouds, *triangles))

    def _tensor(self, clouds: np.ndarray) -> torch.Tensor:
        """The clouds on the model's device, in its precision."""
        is_module = isinstance(self.model, torch.nn.Module)
        weight = next(self.model.parameters(), None) if is_module else None
        tensor = torch.tensor(np.ascontiguousarray(clouds))
        return tensor.float() if weight is None else tensor.to(weight)


def _array(tensor: torch.Tensor) -> np.ndarray:
    tensor = tensor.detach().cpu()
    return (tensor.float() if tensor.is_floating_point() else tensor).numpy()


@contextlib.contextmanager
def _evaluating(model: Any) -> Iterator[None]:
    """Evaluation mode, after which each submodule is back in the mode it had."""
    is_module = isinstance(model, torch.nn.Module)
    training = [module for module in model.modules() if module.training] if is_module else []
    if training:
        model.eval()
    try:
        yield
    finally:
        for module in training:
            module.training = True


class _SoftmaxInputs(torch.overrides.TorchFunctionMode):
    """Remembers what went into the last softmax."""

    last: tuple[Any, Any] = (None, None)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        output = func(*args, **(kwargs or {}))
        if getattr(func, "__name__", "") == "softmax" and args:
            self.last = output, args[0]
        return output

    def input_of(self, output: torch.Tensor) -> Any:
        return self.last[1] if self.last[0] is output else None
