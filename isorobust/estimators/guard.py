"""Keeps a forward pass from leaving a trace in the user's model or in the random generators."""

import contextlib
import gc
import inspect
import itertools
import random
import sys
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from isorobust.estimators.notes import Notes

# The search for the networks behind a function gives up after this many objects.
MAX_OBJECTS = 5000
TENSORFLOW_NETWORKS = (keras.Layer, tf.Module)


class Guard:
    """Within `with guard.active()`, a model may sample and write to its own state.

    PyTorch modules are in evaluation mode. What a pass writes to is learnt while probing, so that
    later passes need not copy anything else.
    """

    def __init__(self, *callables: Any, notes: Notes) -> None:
        self._notes = notes
        self._callables = callables
        self._is_active = self._is_probing = False
        self._written_variables: list[Any] = []
        self._used_generators: list[Any] = []
        self._written_buffers: list[tuple[Any, str]] = []
        self.find_networks()
        self.reseed(0)

    def find_networks(self) -> None:
        """Looks again, since a function's names may have been bound to other networks."""
        networks = list(_networks(self._callables))
        self._tensorflow = [each for each in networks if isinstance(each, TENSORFLOW_NETWORKS)]
        self._torch = [each for each in networks if not isinstance(each, TENSORFLOW_NETWORKS)]

    def reseed(self, seed: int) -> None:
        self._seeds = np.random.default_rng(seed)

    @property
    def undoes_writes(self) -> bool:
        """Whether the model writes to its state, as batch norm does in training mode."""
        return bool(self._written_variables or self._written_buffers)

    @property
    def seeds_keras(self) -> bool:
        """Whether the model draws from a `keras.random.SeedGenerator` at inference."""
        return bool(self._used_generators)

    @contextlib.contextmanager
    def probing(self, draw: int = 0) -> Iterator[None]:
        """For passes that find things out. One `draw` always gives the same random numbers."""
        before = self._seeds, self._is_probing
        self._seeds, self._is_probing = np.random.default_rng([draw, 1]), True
        try:
            yield
        finally:
            self._seeds, self._is_probing = before
        if self.undoes_writes:
            self._notes.add(
                "The model writes to its own state at inference, as batch norm does in training "
                "mode. That is undone after each forward pass."
            )

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        if self._is_active:
            yield
            return
        with contextlib.ExitStack() as restore:
            self._is_active = True
            restore.callback(setattr, self, "_is_active", False)
            seed = int(self._seeds.integers(2**31))
            _seed_global_generators(seed, restore)
            for network in self._torch:
                _evaluate(network, restore)
            self._save_variables(seed, restore)
            self._lend_buffers(restore)
            yield

    @contextlib.contextmanager
    def keeping_grads(self) -> Iterator[None]:
        """For ART's backward pass, which overwrites the `grad` of each PyTorch weight."""
        grads = [(weight, weight.grad) for each in self._torch for weight in each.parameters()]
        try:
            yield
        finally:
            for weight, grad in grads:
                weight.grad = grad

    def _save_variables(self, seed: int, restore: contextlib.ExitStack) -> None:
        def put_back(variable: Any, saved: Any, at_start: Any, changed: list[Any]) -> None:
            has_changed = variable.numpy().tobytes() != at_start.tobytes()
            if has_changed and not any(variable is known for known in changed):
                changed.append(variable)
            if has_changed or at_start is not saved:
                variable.assign(saved)

        variables = [*self._written_variables, *self._used_generators]
        if self._is_probing:
            variables = [v for each in self._tensorflow for v in each.non_trainable_variables]
        for variable in {id(each): each for each in variables}.values():
            saved = variable.numpy()
            if variable.name == "seed_generator_state":
                variable.assign(reseeded := saved ^ np.array([seed, 0], saved.dtype))
                restore.callback(put_back, variable, saved, reseeded, self._used_generators)
            # Another generator's integers must move on, or the model would stop being random.
            elif tf.as_dtype(variable.dtype).is_floating:
                restore.callback(put_back, variable, saved, saved, self._written_variables)

    def _lend_buffers(self, restore: contextlib.ExitStack) -> None:
        """Modules get copies to write to: restoring in place would break the backward pass."""

        def put_back(module: Any, name: str, original: Any) -> None:
            lent = getattr(module, name)
            if (module, name) not in self._written_buffers and not original.equal(lent):
                self._written_buffers.append((module, name))
            setattr(module, name, original)

        modules = (module for network in self._torch for module in network.modules())
        every = ((each, name) for each in modules for name, _ in each.named_buffers(recurse=False))
        for module, name in list(every) if self._is_probing else self._written_buffers:
            original = getattr(module, name)
            restore.callback(put_back, module, name, original)
            with sys.modules["torch"].inference_mode(False):
                setattr(module, name, original.clone())


def _seed_global_generators(seed: int, restore: contextlib.ExitStack) -> None:
    restore.callback(random.setstate, random.getstate())
    random.seed(seed)
    # A model that calls `np.random.choice` draws from NumPy's legacy generator.
    restore.callback(np.random.set_state, np.random.get_state(legacy=False))  # noqa: NPY002
    np.random.seed(seed)  # noqa: NPY002
    torch = sys.modules.get("torch")
    for generator in (torch.default_generator, *torch.cuda.default_generators) if torch else ():
        restore.callback(generator.set_state, generator.get_state())
        generator.manual_seed(seed)


def _evaluate(network: Any, restore: contextlib.ExitStack) -> None:
    """Evaluation mode, after which each submodule is back in the mode it had."""

    def put_back() -> None:
        for module, training in modes:
            if getattr(module, "training", False) != training:
                module.training = training

    modes = [(module, getattr(module, "training", False)) for module in network.modules()]
    restore.callback(put_back)
    if any(training for _, training in modes):
        # What `torch.export` gives has its mode built in, and refuses to change it.
        with contextlib.suppress(NotImplementedError):
            network.eval()


def _networks(roots: tuple[Any, ...]) -> Iterator[Any]:
    """The layers and modules that functions and wrappers refer to, nearest first."""
    torch = sys.modules.get("torch")
    kinds = (*TENSORFLOW_NETWORKS, torch.nn.Module) if torch else TENSORFLOW_NETWORKS
    found = {id(root): root for root in roots}
    queue = list(found.values())
    for item in itertools.islice(queue, MAX_OBJECTS):
        if issubclass(type(item), kinds):
            yield item
            continue
        for part in _parts(item)[: MAX_OBJECTS // 10]:
            if gc.is_tracked(part) and id(part) not in found:
                found[id(part)] = part
                queue.append(part)


def _parts(item: Any) -> list[Any]:
    if inspect.isfunction(item):
        # Nested code, such as a comprehension's, has names of its own.
        codes = item.__code__, *filter(inspect.iscode, item.__code__.co_consts)
        named = (item.__globals__.get(name) for code in codes for name in code.co_names)
        return [item.__closure__, item.__defaults__, item.__kwdefaults__, *named]
    is_dead_end = issubclass(type(item), type | type(sys) | tf.Graph)
    return [] if is_dead_end else gc.get_referents(item)
