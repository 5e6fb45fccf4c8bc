"""Implicit differentiation of a fit at its fixed point.

For a plain step F with θ = F(θ, x), the implicit function theorem gives

    dθ = (∂F/∂θ) dθ + (∂F/∂x) dx

That system, its transpose for reverse mode, and θ = F(θ, x) itself are all solved by Anderson
acceleration. Where one of them has no solution within reach, the derivative is NaN.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array, Bool

from .._base.control import blank, where, while_loop
from .._base.varying import varying_as
from .acceleration import History, norm

Step = Callable[[Any, Any], tuple[Any, Any]]  # (x, θ) -> F(θ, x), and whatever is measured at θ

_DEPTH, _MOST_STEPS = 32, 500
# A step's length, over the parameters': that to aim for, by type, and the most that will do.
_SETTLED = {"float32": 3e-7, "float64": 1e-10}, 2e-5
_SOLVED = {"float32": 1e-5, "float64": 1e-8}, 1e-3  # the same, over the first step's
_PATIENCE = 60, 12  # steps without a shorter one: before one that will do, and after it
_LARGE = 10  # a parameter beyond this, such as the logarithm of next to nothing, counts as this
_WORSE = 10  # times the last step's length


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def at_fixed_point(step: Step, inputs: Any, point: Any, measures: Any) -> tuple[Any, Any]:
    """Return a fit's last point and its measures. To differentiate them settles them first."""
    return point, measures


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _settled(step: Step, inputs: Any, guess: Any) -> tuple[Any, Bool[Array, ""]]:
    size = norm(jax.tree.map(lambda x: jnp.clip(x, -_LARGE, _LARGE), guess))
    point, _, found = _iterated(lambda point: (step(inputs, point)[0], None), guess, size)
    return where(found, point, guess), found


@partial(at_fixed_point.defjvp, symbolic_zeros=True)
def _fit_jvp(step: Step, primals: tuple, tangents: tuple) -> tuple:
    return _differentiated(step, primals[0], primals[1], tangents[0])[:2]


@partial(_settled.defjvp, symbolic_zeros=True)
def _settled_jvp(step: Step, primals: tuple, tangents: tuple) -> tuple:
    (point, _), (change, _), found = _differentiated(step, primals[0], primals[1], tangents[0])
    return (point, found), (change, jax.custom_derivatives.zero_from_primal(found, True))


def _differentiated(step: Step, inputs: Any, guess: Any, tangents: Any) -> tuple:
    """Return the fixed point with its measures, their tangents, and whether it was found."""
    point, found = _settled(step, inputs, guess)
    leaves, tree = jax.tree.flatten(inputs)
    moves = dict(enumerate(jax.tree.leaves(tangents)))
    moves = {place: move for place, move in moves.items() if not isinstance(move, SymbolicZero)}

    def of_moving(point: Any, moving: dict[int, Any]) -> tuple:
        return step(
            jax.tree.unflatten(tree, (moving.get(k, leaf) for k, leaf in enumerate(leaves))), point
        )

    moving, moves = varying_as(({place: leaves[place] for place in moves}, moves), point)
    (_, measures), linear = jax.linearize(of_moving, point, moving)
    linear = jax.jit(linear)

    # With dx among the unknowns, one compiled product serves for both of F's derivatives.
    def system(unknowns: tuple) -> tuple:
        return jax.tree.map(jnp.subtract, unknowns[0], linear(*unknowns)[0]), unknowns[1]

    # JAX transposes the solve only if each of the right-hand sides is linear in the tangents.
    zero = sum(move.ravel()[:0].sum() for move in moves.values())
    known = jax.tree.map(
        lambda x: x + jnp.asarray(zero, x.dtype), (jax.tree.map(jnp.zeros_like, point), moves)
    )
    change, _ = jax.lax.custom_linear_solve(system, known, _solved, _solved)
    both = change, linear(change, moves)[1]
    return (point, measures), _nan_unless(found, both), found


def _solved(system: Callable, known: tuple) -> tuple:
    """Solve a block triangular system, upper or lower, whose second diagonal block is I."""
    first, second = known

    def step(point: Any) -> tuple[Any, Any]:
        left, right = system((point, second))
        image = jax.tree.map(lambda x, b, y: x + b - y, point, first, left)
        return image, jax.tree.map(lambda b, y: b + (b - y), second, right)

    *solution, found = _iterated(step, jax.tree.map(jnp.zeros_like, first), None)
    return _nan_unless(found, tuple(solution))


def _iterated(step: Callable, start: Any, size: Any) -> tuple[Any, Any, Bool[Array, ""]]:
    """Return the point with the shortest step, what else the step gave there, and if it is fixed.

    Lengths are relative to `size`, or else to that of the first step.
    """
    dtype = jax.tree.leaves(start)[0].dtype
    aims, enough = _SOLVED if size is None else _SETTLED

    def advance(state: dict[str, Any]) -> dict[str, Any]:
        history, taken = state["history"], state["taken"]
        image, other = step(history.point)
        length = norm(jax.tree.map(jnp.subtract, image, history.point))
        worse = ~(length < _WORSE * norm(history.residual))
        best = {"point": history.point, "other": other, "length": length, "taken": taken}
        return {
            "history": history.guarded(image, worse & (size is not None)),
            "best": where(length < state["best"]["length"], best, state["best"]),
            "size": jnp.where(taken == 0, length, state["size"]) if size is None else size,
            "taken": taken + 1,
        }

    def unfinished(state: dict[str, Any]) -> Array:
        best, taken = state["best"], state["taken"]
        patience = jnp.where(best["length"] > enough * state["size"], *_PATIENCE)
        hopeful = (taken < _MOST_STEPS) & (taken < best["taken"] + patience)
        return hopeful & (best["length"] > aims[dtype.name] * state["size"])

    zero, other = jnp.zeros((), jnp.int32), blank(partial(step, start))[1]
    best = {"point": start, "other": other, "length": jnp.array(jnp.inf, dtype), "taken": zero}
    state: dict[str, Any] = {"history": History.at(start, _DEPTH), "best": best, "taken": zero}
    state = while_loop(unfinished, advance, state | {"size": jnp.zeros((), dtype)})
    best = state["best"]
    return best["point"], best["other"], best["length"] <= enough * state["size"]


def _nan_unless(found: Bool[Array, ""], tree: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf * jnp.where(found, 1, jnp.nan).astype(leaf.dtype), tree)
