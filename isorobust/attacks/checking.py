"""The driver for `Attack.run`: searches, and has the user's own model check each success."""

import numpy as np
import tensorflow as tf
from tqdm.auto import tqdm

from isorobust.attacks.runner import Originals, Plan
from isorobust.attacks.search import State
from isorobust.data.dataset import at_rows

# After each refuted success the search demands a wider margin, within these bounds, in logits.
SLACK_RANGE = (0.01, 0.5)


def search_and_check(
    plan: Plan,
    originals: Originals,
    x_adv: list[np.ndarray],
    labels: np.ndarray,
    batch_size: int,
    progress: tqdm,
) -> tuple[State, State]:
    """Writes the best attempts on shapes of one size into the views `x_adv`.

    Returns the last state, and the result's `prediction` and `queries`.
    """
    state = plan.first_state(originals.clouds, labels, originals.faces)
    prediction, checked_at = np.zeros_like(labels), np.full(len(labels), -1)
    pending = np.ones(len(labels), bool)

    def check(wanted: np.ndarray) -> None:
        rows = np.flatnonzero(wanted)
        for start in range(0, len(rows), batch_size):
            batch = rows[start : start + batch_size]
            best = {name: values[batch] for name, values in state.items()}
            attempts = plan.perturb(tf.constant(originals.points(batch)), best).numpy()
            for row, attempt in zip(batch, attempts, strict=True):
                x_adv[row][...] = attempt
            faces = at_rows(originals.faces, batch)
            prediction[batch], passes = plan.judge(at_rows(x_adv, batch), faces, best)
            state["queries"][batch] += passes
        checked_at[rows] = state["queries"][rows]

    def count_as_finished(rows: np.ndarray) -> None:
        if runner is not plan.runners[-1]:
            rows = rows[state["found"][rows]]
        progress.update(np.count_nonzero(pending[rows]))
        pending[rows] = False

    is_random = plan.victim.behaviour.random
    for runner in plan.runners:
        state = runner.start(state)
        while True:
            runner.run(state, originals, batch_size, count_as_finished)
            check(state["found"] & (checked_at != state["queries"]))
            refuted = state["found"] & ((prediction == labels) != state["targeted"])
            if not refuted.any():
                break
            is_random = True  # It may be: two calls on one cloud can agree by chance.
            state["found"][refuted] = False
            state["margin"][refuted] = state["cost"][refuted] = np.inf
            state["slack"][refuted] = np.clip(4 * state["slack"][refuted], *SLACK_RANGE)
    # A random victim passes a check sooner or later, so its verdict needs a draw of its own.
    check((checked_at != state["queries"]) | is_random)
    progress.update(np.count_nonzero(pending))
    return state, {"prediction": prediction, "queries": state["queries"] + 1}
