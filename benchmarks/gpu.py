"""Runs the attacks' compiled steps through JAX, for a GPU machine that has no TensorFlow.

`export` writes each XLA program as StableHLO, with its inputs and the CPU's result. `run` executes
them on JAX's default device, and times them beside PyTorch there. It needs KERAS_BACKEND=jax.
"""

import argparse
import functools
import gzip
from pathlib import Path

import numpy as np

from benchmarks.common import best_time, heading, row

DISTINCT = 4
ATTACKS = (
    "TSI CTRI WorstCaseRotation MinimalStretch CarliniWagner SpectralAttack PGD PointDrop PointAdd"
)


def export(folder: Path, batch: int, points: int, names: list[str]) -> None:
    import tensorflow as tf

    from isorobust import attacks, data, devices, estimators, models
    from isorobust.attacks.runner import Originals

    clouds = data.built_in_shapes(DISTINCT, points).clouds
    model = models.load_pretrained()
    victim = estimators.Estimator(model)
    labels, weights = victim.predict(clouds), {id(v.value.handle): v.path for v in model.variables}
    folder.mkdir(parents=True, exist_ok=True)
    np.savez_compressed(folder / "weights.npz", **{v.path: v.numpy() for v in model.variables})
    for name in names:
        attack = getattr(attacks, name)(victim, verbose=False)
        if hasattr(attack, "max_angle"):
            attack.max_angle = np.pi / 64  # So that the clouds are not done at once.
        plan, originals = attack.plan(clouds, None), Originals(clouds, None, victim)
        state, (*earlier, runner) = plan.first_state(clouds, labels, None), plan.runners
        for before in earlier:
            state = before.start(state)
            before.run(state, originals, DISTINCT, len)
        state = runner.start(state)
        inputs = state | runner.search.draw(state), [clouds.astype(np.float64)]

        on_cpu = tf.function(runner._steps, jit_compile=True, autograph=False)(*inputs)
        tiled = tf.nest.map_structure(
            lambda v: tf.constant(np.resize(v, (batch, *v.shape[1:]))), inputs
        )
        function = tf.function(functools.partial(runner._steps), jit_compile=True, autograph=False)
        with devices.as_on_accelerator():
            program = function.experimental_get_compiler_ir(*tiled)(stage="stablehlo")
            captured = function.get_concrete_function(*tiled).captured_inputs
        (folder / f"{name}.mlir.gz").write_bytes(gzip.compress(program.encode()))
        np.savez_compressed(
            folder / f"{name}.npz",
            *tf.nest.flatten(inputs),
            batch=batch,
            fields=sorted(state | inputs[0]),
            captured=[weights.get(id(each), f"constant_{n}") for n, each in enumerate(captured)],
            **{f"constant_{n}": c.numpy() for n, c in enumerate(captured) if id(c) not in weights},
            gradient=bool(runner.search.needs_gradient),
            **{f"cpu_{field}": on_cpu[0][field].numpy() for field in ("margin", "step")},
        )


def pytorch_rates(clouds: np.ndarray, device: str) -> dict[bool, tuple[float, float]]:
    """Steps a second, times clouds: one cloud as published, and a batch. By `gradient`."""
    import torch

    from benchmarks.victims import pretrained

    torch.backends.cuda.matmul.allow_tf32 = True  # As XLA does.
    torch.set_default_device("cpu")
    twin = pretrained()[1].to(device)
    torch.set_default_device(device)
    whole = torch.tensor(clouds, dtype=torch.float32).mT.contiguous()

    def steps(x: torch.Tensor, gradient: bool, published: bool) -> None:
        moved = torch.zeros_like(x, requires_grad=gradient)
        adam = torch.optim.Adam([moved])
        for _ in range(8):
            logits = twin(x + moved)
            if gradient:
                adam.zero_grad()
                logits.topk(2).values.diff().sum().neg().backward()
                adam.step()
            if published:  # It asks the model again, and looks at the answer.
                with torch.no_grad():
                    twin(x + moved).argmax().item()
        logits.sum().item()

    return {
        gradient: tuple(
            8 * len(x) / best_time(steps, x, gradient, len(x) == 1, repeats=4)
            for x in (whole[:1], whole)
        )
        for gradient in (False, True)
    }


def run(folder: Path, names: list[str]) -> None:
    import jax
    import jax.extend

    jax.config.update("jax_enable_x64", True)
    backend, device = jax.extend.backend.get_backend(), jax.devices()[0]
    weights, rates = dict(np.load(folder / "weights.npz")), None
    columns = "Queries/s", "Published", "Batched PyTorch", "Margins differ by", "Same steps"
    heading(f"PointNet on {device.device_kind}", "Attack", *columns)
    for name in names:
        stored = dict(np.load(folder / f"{name}.npz"))
        fields, batch = stored["fields"].tolist(), int(stored["batch"])
        inputs = [stored[f"arr_{index}"] for index in range(len(fields) + 1)]
        inputs = [np.resize(values, (batch, *values.shape[1:])) for values in inputs]
        arrays = jax.device_put(
            [*inputs, *((weights | stored)[key] for key in stored["captured"])], device
        )
        text = gzip.decompress((folder / f"{name}.mlir.gz").read_bytes()).decode()
        program = backend.compile_and_load(text, [device])

        def execute() -> list[jax.Array]:
            return jax.block_until_ready(program.execute(arrays))  # noqa: B023

        found = dict(zip(fields, map(np.asarray, execute()), strict=False))
        ours = batch * found["step"].max() / best_time(execute, repeats=5)
        with jax.enable_x64(False):
            rates = rates or pytorch_rates(
                inputs[-1], "cpu" if device.platform == "cpu" else "cuda"
            )
        others = (f"{rate:,.0f} ({ours / rate:.1f}x)" for rate in rates[bool(stored["gradient"])])
        gap = np.abs(found["margin"][:DISTINCT] - stored["cpu_margin"]).max()
        same = np.sum(found["step"][:DISTINCT] == stored["cpu_step"])
        row(f"`{name}`", f"{ours:,.0f}", *others, f"{gap:.1g}", f"{same} of {DISTINCT}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["export", "run"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--batch", type=int, default=256)
    parser.add_argument("--points", type=int, default=1024)
    parser.add_argument("--attacks", nargs="+", default=ATTACKS.split())
    options = parser.parse_args()
    if options.action == "export":
        export(options.folder, options.batch, options.points, options.attacks)
    else:
        run(options.folder, options.attacks)
