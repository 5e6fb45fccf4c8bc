"""Annealing: the rows that a fit's first steps take, before those of plain EM.

A model carries its place in the schedule, and each M-step moves it on by a row. So `fit`, a loop
of the user's own and a resumed fit all take the same steps.
"""

import math
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from .._base.pytree import PyTree
from .._em import History


class Stage(PyTree):
    """What one step does, or each step along a leading axis. The defaults are plain EM's.

    Attributes:
        leave_one_out: Whether each image is matched against the others' mean, and not its own.
        lead: If so, the posterior is tempered until the best pose leads the average by these nats.
        heavy_tails: Whether outlying pixels lose their weight. Otherwise they are only clipped.
        recenter: How the latent image is moved within its frame: not (0), so that the shifts
            average to zero (1), or so that none of them is pushed out of the set (2).
        components: How many of the k new components take part: k to this power, or none at 0. So
            the first two come together, as a wave that travels needs.
        pooling: The most images that the prior on a pixel's variance is worth. Until the images
            are registered, their variances differ too little to escape a strong one.
        even: Whether all pixels get the same variance. A pixel's own includes what
            misregistration has left there, and would take the weight from the scene's features.
    """

    leave_one_out: Any = False
    lead: Any = np.inf
    heavy_tails: Any = True
    recenter: Any = 0
    components: Any = 1.0
    pooling: Any = 1e6
    even: Any = False

    @property
    def registered(self) -> Any:
        """Whether the images are registered by now. The tails turn heavy only then."""
        return self.heavy_tails > 0


PLAIN = Stage()
_ROBUST = Stage(leave_one_out=True, recenter=2, components=0.0, even=True)
_CLIPPED = _ROBUST.replace(heavy_tails=False)  # or else a star would be an outlier
_REGISTERING = [
    *(_CLIPPED.replace(recenter=1, lead=lead) for lead in np.geomspace(2, 30, 4)),
    _CLIPPED,
]
_SETTLING = [_ROBUST] * 3
_GROWING = [
    _ROBUST.replace(components=share, pooling=3.0, even=False) for share in np.linspace(0.1, 1, 10)
]
_ENDING = [PLAIN] * 3


class Schedule(PyTree):
    """The rows, and how far a fit has come. The last row is plain EM, and repeats.

    Attributes:
        rows: A `Stage` with a leading axis.
        position: The next step's row.
        stride: How many rows a step moves on: more than one where few steps are allowed.
        given: How many components came with the start, and so take part from the first step.
        history: The memory by which the plain steps are accelerated, or None if they are not.
        objective: With a history, the last model's, which an extrapolation must reach.
    """

    rows: Stage
    position: Int[Array, ""] | np.integer
    stride: Int[Array, ""] | np.integer
    given: Int[Array, ""] | np.integer
    history: History | None = None
    objective: Float[Array, ""] | None = None

    @classmethod
    def of(cls, steps: int, rank: int, given: int | None = None, seeded: bool = False) -> Self:
        """Return a schedule that reaches its last row within `steps`.

        A start with `given` components skips the rows that register, and so do a mixture's seeds.
        """
        table = [*_REGISTERING, *_SETTLING, *_GROWING * (rank > 0), *_ENDING]
        last, first = len(table) - 1, len(_REGISTERING) if seeded else 0
        if given is not None and not seeded:
            first = last - 1 if given >= rank else len(_REGISTERING) + len(_SETTLING)
        numbers = {
            "position": first if steps > 1 else last,
            "stride": math.ceil((last - first) / max(steps - 1, 1)),
            "given": given or 0,
        }
        rows = jax.tree.map(lambda *column: np.array(column, np.float32), *table)
        fields: dict[str, Any] = {name: np.int32(value) for name, value in numbers.items()}
        return cls(rows=rows, **fields)

    @property
    def stage(self) -> Stage:
        """The next step's row."""
        row = jnp.minimum(self.position, len(self.rows.lead) - 1)
        return jax.tree.map(lambda x: jax.lax.dynamic_index_in_dim(x, row, 0, False), self.rows)

    @property
    def annealing(self) -> Bool[Array, ""]:
        """Whether the last step was not yet one of plain EM, so that its gain means nothing."""
        return jnp.asarray(self.position < len(self.rows.lead))

    @property
    def turned_down(self) -> Any:
        """Whether the last step went back on an extrapolation."""
        return self.history is not None and ~self.annealing & (self.history.length == 0)

    def accelerated(self, image: Float[Array, " d"], objective: Float[Array, ""]) -> Self:
        """Take note of where a step has led, from a model that has this objective."""
        assert self.history is not None
        assert self.objective is not None
        history = self.history.forgotten(self.position < len(self.rows.lead) - 1)
        history = history.guarded(image, ~(objective >= self.objective))
        return self.replace(history=history, objective=objective)

    def admitted(self, rank: int) -> Bool[Array, " k"]:
        """Tell which components take part in the next step."""
        power: Float[Array, ""] = self.stage.components
        new = jnp.maximum(rank - self.given, 0) ** power
        return jnp.arange(rank) < self.given + new * (power > 0)

    def untempered(self, where: Any) -> Self:
        """Return the schedule for a reference that is sharp already."""
        return self.replace(rows=self.rows.replace(lead=jnp.where(where, jnp.inf, self.rows.lead)))

    def hurried(self, steps: int) -> Self:
        """Return a schedule that takes its last row within this many more steps."""
        needed = -((self.position - len(self.rows.lead) + 1) // max(steps - 1, 1))
        return self.replace(stride=jnp.maximum(self.stride, needed).astype(jnp.int32))

    def advanced(self) -> Self:
        """Return the schedule after one more step."""
        last = len(self.rows.lead) - 1
        position = jnp.minimum(self.position + self.stride, last + (self.position >= last))
        return self.replace(position=position.astype(jnp.int32))
