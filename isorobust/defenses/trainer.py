"""Adversarial training, with the attack inside the compiled train step."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import keras
import numpy as np

from isorobust import storage
from isorobust.attacks import inputs
from isorobust.attacks.base import Attack
from isorobust.attacks.isometry import IsometryAttack
from isorobust.checkpoints import Checkpoint, config_digest
from isorobust.data.dataset import at_rows
from isorobust.defenses import resuming
from isorobust.defenses.batches import Batches
from isorobust.defenses.mixing import MixedStep
from isorobust.defenses.pool import MatrixPool
from isorobust.defenses.steps import Step
from isorobust.distribution import Team
from isorobust.divergence import require_finite, require_finite_weights
from isorobust.estimators import Estimator
from isorobust.estimators.behaviour import Behaviour
from isorobust.geometry.meshes import checked_faces_of_each
from isorobust.settings import POSITIVE_WHOLE, require


class AdversarialTrainer:
    """Trains a Keras model in place on batches that are partly adversarial, as ART's does.

    A model that was made in the scope of a `tf.distribute` strategy trains on all of its replicas.
    Every worker must then get the same data in the same order, and takes its share of each batch.

    Args:
        model: It trains with its own optimizer, loss and metrics. One that was never compiled
            gets Adam and cross-entropy.
        attacks: One untargeted attack or several, which take turns by batch. An attack on `model`
            sees its current weights, in inference mode.
        ratio: The share of each batch that is replaced.
        cheap: Attack one batch in twelve, and give the others the matrices that were recently
            worst for their classes. For the isometry attacks.
        augmentation: Keras layers that act on each batch before the attack does.
        seed: For the order, and for which clouds are replaced.
    """

    def __init__(
        self,
        model: keras.Model,
        attacks: Attack | Sequence[Attack],
        ratio: float = 0.5,
        *,
        cheap: bool = False,
        augmentation: Sequence[keras.Layer] = (),
        seed: int = 0,
    ) -> None:
        attacks = list(attacks) if isinstance(attacks, Sequence) else [attacks]
        if not isinstance(model, keras.Model):
            raise TypeError(f"Only a Keras model can be trained, not a {type(model).__name__}.")
        if not attacks or not all(isinstance(attack, Attack) for attack in attacks):
            raise TypeError("attacks must be an attack of isorobust.attacks, or a list of them.")
        if any(attack.targeted for attack in attacks):
            raise ValueError("Training needs untargeted attacks.")
        if unfit := [type(attack).__name__ for attack in attacks if not attack.trains]:
            raise ValueError(f"{unfit[0]} is not for training.")
        if cheap and not all(isinstance(attack, IsometryAttack) for attack in attacks):
            raise ValueError("The cheap mode reuses matrices, so it takes only isometry attacks.")
        if not 0 < ratio <= 1:
            raise ValueError(f"ratio must be above 0 and at most 1, not {ratio!r}.")
        self.model = model
        self.attacks = attacks
        self.ratio = ratio
        self.cheap = cheap
        self.augmentation = augmentation
        self.seed = seed
        self.pool = MatrixPool()
        self._team = Team.of(model)
        self._prepared: Any = None

    def fit(
        self,
        x: Any,
        y: Any = None,
        batch_size: int = 32,
        nb_epochs: int = 20,
        *,
        faces: Any = None,
        validation_data: Any = None,
        callbacks: Sequence[keras.callbacks.Callback] = (),
        checkpoints: storage.PathLike | None = None,
        verbose: bool = True,
    ) -> keras.callbacks.History:
        """Trains the model in place for some epochs.

        Args:
            x: Clouds, or a `tf.data.Dataset` of `(clouds, labels)`.
            y: Class indices or one-hot rows.
            batch_size: Unless the dataset is batched already.
            nb_epochs: In all, counting those in the checkpoint.
            faces: For meshes, as for an attack. A dataset yields `((vertices, faces), labels)`.
            validation_data: `(x, y)`, `(x, y, faces)` or a dataset.
            callbacks: They get `model`, so that a `ModelCheckpoint` saves that.
            checkpoints: A folder that holds the last finished epoch. The same call resumes from it.
            verbose: Whether to show progress.

        Returns:
            Keras' history of the epochs that this call ran. It holds the model's metrics on the
            mixed batches, and `robust_accuracy` on the attacked clouds. With validation data it
            also holds the metrics on those clean clouds, as `val_*`, and `val_robust_accuracy`:
            the share that every attack fails on.

        Raises:
            ValueError: Training diverges, the workers differ in their data or settings, or the
                checkpoint is of another model, optimizer, augmentation or dataset.
            FileExistsError: `checkpoints` belongs to a run with other arrays or settings.
        """
        require(POSITIVE_WHOLE, batch_size=batch_size, nb_epochs=nb_epochs)
        batches, held_out = Batches(x, y, faces, batch_size), None
        if isinstance(validation_data, tuple | list):
            parts = [*validation_data, None]
            held_out = Batches(parts[0], parts[1], parts[2], batch_size)
        elif validation_data is not None:
            held_out = Batches(validation_data, None, None, batch_size)
        sample, _, sample_faces = next(batches.epoch(np.random.default_rng(0)))
        self._prepare(sample, sample_faces)
        for part in filter(None, (batches, held_out)):
            part.check_labels(self._num_classes)
        checkpoint = None
        if checkpoints or self._team.workers > 1:  # Nothing else is worth reading all data for.
            settings = self._settings(batches, sample)
            self._team.require_same(**settings, epochs=int(nb_epochs), validation=bool(held_out))
            checkpoint = self._checkpoint(checkpoints, settings, batches) if checkpoints else None
        first = checkpoint.restore() if checkpoint else 0

        verbose = verbose and self._team.is_chief
        if first and verbose:
            print(f"Resuming after epoch {first}, from {checkpoints}.")
        about = {"verbose": int(verbose), "epochs": nb_epochs, "steps": batches.count}
        hooks = keras.callbacks.CallbackList(callbacks, True, verbose, self.model, **about)
        self.model.stop_training = False
        hooks.on_train_begin()
        logs: dict[str, float] = {}
        for epoch in range(first, nb_epochs):
            hooks.on_epoch_begin(epoch)
            logs = self._epoch(batches, epoch, hooks)
            require_finite_weights(self.model, f"in epoch {epoch + 1}")
            if held_out:
                logs |= self._validate(held_out)
            hooks.on_epoch_end(epoch, logs)
            if checkpoint:
                checkpoint.save(epoch + 1)
            if self.model.stop_training:
                break
        hooks.on_train_end(logs)
        return self.model.history

    def train_on_batch(self, x: np.ndarray, y: np.ndarray, faces: Any = None) -> dict[str, float]:
        """One step, for a loop of your own. Returns the batch's metrics, unless it diverges."""
        self._require_same_batch(x, y, faces)
        self._prepare(x, faces)
        self.model.reset_metrics()
        return self._step(x, y, faces)[0]

    def _epoch(self, batches: Batches, epoch: int, hooks: Any) -> dict[str, float]:
        self.model.reset_metrics()
        logs: dict[str, float] = {}
        standing = attacked = 0
        saves_batches = any(getattr(c, "save_freq", "epoch") != "epoch" for c in hooks.callbacks)
        shuffled = batches.epoch(np.random.default_rng([self.seed, epoch]))
        for index, batch in enumerate(self._in_step_with_the_team(shuffled)):
            hooks.on_train_batch_begin(index)
            logs, fooled = self._step(*batch)
            standing, attacked = standing + int(np.sum(~fooled)), attacked + len(fooled)
            logs["robust_accuracy"] = standing / attacked if attacked else math.nan
            if saves_batches:
                require_finite_weights(self.model, f"in epoch {epoch + 1}")
            hooks.on_train_batch_end(index, logs)
            if self.model.stop_training:
                break
        return logs

    def _settings(self, batches: Batches, sample: np.ndarray) -> dict[str, Any]:
        attacks = [resuming.as_applied_to(attack, sample) for attack in self.attacks]
        return {
            "data": batches.fingerprint(),
            "batch_size": int(batches.batch_size),
            "model": [type(self.model).__name__, self.model.count_params()],
            "attacks": [
                [type(attack).__name__, repr(attack.get_params() | {"verbose": None})]
                for attack in attacks
            ],
            **{name: getattr(self, name) for name in ("ratio", "cheap", "seed")},
        }

    def _checkpoint(
        self, folder: storage.PathLike, settings: dict[str, Any], batches: Batches
    ) -> Checkpoint:
        model = self.model
        digests = batches.content_digests() | {
            "architecture": config_digest(model),
            "loss": config_digest(model.loss),
            "optimizer": config_digest(model.optimizer, without=["learning_rate"]),
            "augmentation": config_digest(list(self.augmentation)),
            "attacked model": resuming.victims_digest(self.attacks, model),
        }
        if not model.optimizer.iterations.numpy():  # After that, a callback may have changed it.
            digests["learning rate"] = config_digest(model.optimizer)
        learnt = {"pool": self.pool} | resuming.posteriors(self.attacks)
        return Checkpoint(folder, settings, digests, model, self.augmentation, learnt)

    def _in_step_with_the_team(self, batches: Iterable[Any]) -> Iterator[Any]:
        """The batches, as long as every worker has the same. A dataset's may be in any order."""
        for batch in batches:
            self._require_same_batch(*batch)
            yield batch
        self._team.require_same(batches=None)  # Another worker may have more of them.

    def _require_same_batch(self, x: Any, y: Any, faces: Any) -> None:
        if self._team.workers > 1:
            arrays = map(np.asarray, [*x, y, *(() if faces is None else faces)])
            self._team.require_same(batches=storage.fingerprint(arrays))

    def _validate(self, batches: Batches) -> dict[str, float]:
        sums: dict[str, float] = {}
        total = 0
        for x, y, faces in self._in_step_with_the_team(batches.epoch(np.random.default_rng(0))):
            labels, targets = self._labelled(x, y)
            logs = self._test.on_batch(x, targets, checked_faces_of_each(faces, x))
            stands = self._judge.predict(x, faces=faces) == labels
            for attack in self.attacks:
                left = at_rows(faces, np.flatnonzero(stands))
                attempts = attack.generate(x[stands], labels[stands], left)
                stands[stands] = self._judge.predict(attempts, faces=left) == labels[stands]
            for name, value in (logs | {"robust_accuracy": stands.mean()}).items():
                sums[f"val_{name}"] = sums.get(f"val_{name}", 0.0) + len(x) * float(value)
            total += len(x)
        return {name: value / total for name, value in sums.items()}

    def _prepare(self, clouds: np.ndarray, faces: Any) -> None:
        """Builds the step, which lasts until the optimizer or an attack changes."""
        if self._identity() == self._prepared:
            return
        model, sample = self.model, np.asarray(clouds[:2], np.float32)
        self._judge = Estimator(model)
        faces = (checked_faces_of_each(faces, clouds) or [])[:2] or None
        behaviour = self._judge.prepare(sample, faces)
        self._num_classes = behaviour.num_classes
        with self._team.scope():
            if not model.compiled:
                _compile(model, behaviour)
            if not model.optimizer.built:
                model.optimizer.build(model.trainable_variables)
        plans = [attack.plan(sample, faces) for attack in self.attacks]
        normals = any(getattr(attack, "rotates_normals", False) for attack in self.attacks)
        self._mixed = MixedStep(model, plans, self.augmentation, normals)
        self._test = Step(model, compiled=False, training=False)
        self._prepared = self._identity()

    def _identity(self) -> Any:
        attacks = [(repr(attack), id(attack.estimator)) for attack in self.attacks]
        return getattr(self.model, "optimizer", None), attacks

    def _labelled(self, x: Any, y: Any) -> tuple[np.ndarray, np.ndarray]:
        """Class indices, and the labels as a stock cross-entropy takes them, or else as given."""
        labels, loss = inputs.as_labels(y, len(x), self._num_classes), self.model.loss
        name = loss if isinstance(loss, str) else getattr(loss, "__name__", type(loss).__name__)
        if "sparse" in name.lower():
            return labels, labels
        if "categorical" in name.lower():
            return labels, keras.utils.to_categorical(labels, self._num_classes).astype(np.float32)
        return labels, np.asarray(y)

    def _step(self, x: Any, y: Any, faces: Any) -> tuple[dict[str, float], np.ndarray]:
        clouds = np.asarray(inputs.as_model_input(x), np.float32)
        batch = clouds, *self._labelled(x, y), checked_faces_of_each(faces, x)
        logs, fooled = self._mixed(*batch, self.ratio, self.pool if self.cheap else None, self.seed)
        step = f"by step {self.model.optimizer.iterations.numpy()}"
        require_finite(logs.get("loss", 0.0), "the loss", step)  # A custom step may report none.
        return logs, fooled


def _compile(model: keras.Model, behaviour: Behaviour) -> None:
    """With Adam, and the cross-entropy and accuracy that suit the model's output."""
    from_logits = behaviour.outputs == "logits"
    loss, accuracy = keras.losses.SparseCategoricalCrossentropy(from_logits), "accuracy"
    if behaviour.one_score:
        loss = keras.losses.BinaryCrossentropy(from_logits)
        accuracy = keras.metrics.BinaryAccuracy("accuracy", threshold=1e-9 if from_logits else 0.5)
    model.compile(keras.optimizers.Adam(), loss, metrics=[accuracy])
