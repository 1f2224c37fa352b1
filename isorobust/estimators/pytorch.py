"""PyTorch victims. Imported only when the user has PyTorch loaded."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from isorobust.estimators.outputs import as_array
from isorobust.estimators.softmax import ACTIVATIONS
from isorobust.estimators.victims import (
    Function,
    Route,
    Sample,
    Victim,
    call_numpy,
    recording_gradients,
)


class TorchVictim(Victim):
    """A `torch.nn.Module`, or a function of PyTorch tensors."""

    differentiable = True

    def predict(self, clouds: np.ndarray, *faces: np.ndarray) -> np.ndarray:
        with torch.inference_mode(False), torch.no_grad():
            return as_array(self._output(self._tensor(clouds), faces))

    def weights(self) -> list[np.ndarray]:
        state = self.model.state_dict() if isinstance(self.model, torch.nn.Module) else {}
        # A quantised layer packs its weights into a tuple, beside entries that are no tensors.
        return [as_array(v) for v in tf.nest.flatten(list(state.values())) if torch.is_tensor(v)]

    def shows_logits(self, sample: Sample) -> bool:
        return self._final_activation(sample) is not None

    def routes(self, sample: Sample) -> list[Route]:
        return [functools.partial(self._route, self._final_activation(sample))]

    def _final_activation(self, sample: Sample) -> "tuple[type[_Recorder], str] | None":
        """The softmax or sigmoid that the model ends in, and the recorder that can see it."""
        output = self.probe(*sample)
        if ((output < 0) | (output > 1)).any():
            return None
        clouds, *faces = (part[np.arange(self.batching.least) % 2] for part in sample)
        # The second also sees into TorchScript, but costs more for each operation.
        for kind in _FunctionRecorder, _DispatchRecorder:
            with self.guard.probing(), self.guard.active(), recording_gradients(), torch.no_grad():
                recorded = self._recorded(kind, self._tensor(clouds), faces)
            for name in ACTIVATIONS:
                if recorded.logits(name) is not None:
                    return kind, name
        return None

    def _route(
        self, activation: Any, clouds: tf.Tensor, *faces: tf.Tensor
    ) -> tuple[tf.Tensor, str | None]:
        # PyTorch's own graph carries over from the forward pass, so no pass runs twice.
        kept: list[torch.Tensor] = []

        def forward(array: np.ndarray, *triangles: np.ndarray) -> np.ndarray:
            with recording_gradients(), torch.set_grad_enabled(self.records_gradient):
                inputs = self._tensor(array).requires_grad_(self.records_gradient)
                kept[:] = (
                    self.run(functools.partial(self._logits, activation), inputs, *triangles),
                    inputs,
                )
            return as_array(kept[0])

        def backward(upstream: np.ndarray) -> np.ndarray:
            logits, inputs = kept
            with recording_gradients(), self.guard.active():
                weights = torch.tensor(upstream).to(logits)
                return as_array(torch.autograd.grad(logits, inputs, weights)[0])

        @tf.custom_gradient
        def logits(inputs: tf.Tensor) -> tuple[tf.Tensor, Function]:
            output = call_numpy(forward, inputs, *faces)
            return output, lambda upstream: call_numpy(backward, upstream)

        return logits(clouds), activation and activation[1]

    def _logits(self, activation: Any, clouds: torch.Tensor, *faces: np.ndarray) -> torch.Tensor:
        if activation is None:
            return self._output(clouds, faces)
        kind, name = activation
        recorded = self._recorded(kind, clouds, faces)
        if (logits := recorded.logits(name)) is not None:
            return logits
        # The model took another branch for these clouds.
        return recorded.output.log() if name == "Softmax" else recorded.output.logit(1e-7)

    def _recorded(self, kind: Any, clouds: torch.Tensor, faces: Sequence[np.ndarray]) -> Any:
        # After a few calls TorchScript would fuse operations, and hide their values from autograd.
        with torch.jit.optimized_execution(False), kind() as recorder:
            recorder.output = self._output(clouds, faces)
        return recorder

    def _output(self, clouds: torch.Tensor, faces: Sequence[np.ndarray]) -> torch.Tensor:
        # A copy, since the model may write into its argument.
        inputs = self.preprocess(clouds.clone())
        inputs = inputs.mT.contiguous() if self.channels_first else inputs
        triangles = (torch.tensor(each, dtype=torch.long, device=clouds.device) for each in faces)
        output = torch.as_tensor(self.choice(self.call(inputs, *triangles), len(clouds)))
        return output.dequantize() if output.is_quantized else output

    def _tensor(self, clouds: np.ndarray) -> torch.Tensor:
        """The clouds on the model's device, in its precision."""
        weights = self.model.parameters() if isinstance(self.model, torch.nn.Module) else ()
        weight = next((each for each in weights if each.is_floating_point()), None)
        tensor = torch.tensor(np.ascontiguousarray(clouds))
        return tensor.float() if weight is None else tensor.to(weight)


class _Recorder:
    """Remembers what went into each softmax and sigmoid that may be the model's last step."""

    output: torch.Tensor

    def __init__(self) -> None:
        super().__init__()
        self._calls: list[tuple[str, torch.Tensor, torch.Tensor]] = []

    def record(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        output = function(*args, **(kwargs or {}))
        # ATen's operators have names such as `_softmax.default`.
        name = getattr(function, "__name__", "").partition(".")[0].lstrip("_").title()
        if name in ACTIVATIONS and args and sum(size > 1 for size in output.shape) <= 2:
            self._calls.append((name, args[0], output))
        return output

    def logits(self, name: str) -> torch.Tensor | None:
        """The activation's input, if the model's output is its result, perhaps reshaped or cast."""
        output = self.output
        rows = output.detach().reshape(len(output), -1)
        if name == "Softmax" and (rows.shape[1] == 1 or ((rows.sum(1) - 1).abs() > 0.02).any()):
            return None  # It is a softmax over something other than the classes.
        for called, logits, activated in reversed(self._calls):
            if called == name and activated.to(output).flatten().equal(output.flatten()):
                return logits.reshape(output.shape)
        return None


class _FunctionRecorder(_Recorder, TorchFunctionMode):
    __torch_function__ = _Recorder.record


class _DispatchRecorder(_Recorder, TorchDispatchMode):
    __torch_dispatch__ = _Recorder.record
