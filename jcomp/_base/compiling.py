"""`jit` with the options that shorten a first call, for jcomp's own programs alone.

On a CPU, most of a first call goes to optimizing programs that then run for a millisecond. So each
program's work is counted first, and only those with enough of it are optimized. On a GPU, most
of it goes to timing rival kernels, which are then little faster than cuBLAS's own choice.
"""

import math
from collections.abc import Callable
from functools import cache, wraps
from typing import Any, ParamSpec, TypeVar

import jax

from .pytree import is_traced, under_jit

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_OLDER = {"xla_cpu_use_fusion_emitters": False}  # that generator takes a third of the time
_WHOLE = {"xla_cpu_parallel_codegen_split_count": 2}  # each part costs some time of its own
_UNOPTIMIZED = {"xla_backend_optimization_level": 0}
_LIGHTLY = {"xla_backend_optimization_level": 1}  # a third quicker to compile than the default
_UNTUNED = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}
_LIGHT, _HEAVY = 1e6, 1e8  # entries. Unoptimized, each takes about a nanosecond more.
_SLOW_TO_OPTIMIZE = 10  # times as long, for elementwise work
_ITERATIONS = 16  # that a `while` loop is taken to have
# A program takes up to a hundred memory maps, and Linux ends a process that has 65,530. So a loop
# over files of many shapes must not keep them all.
_MOST_PROGRAMS = 400

_programs: dict[tuple, Callable] = {}  # the one that was used longest ago comes first
_elementwise: set[Callable] = set()
_seldom: set[Callable] = set()


def elementwise(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Mark work on each entry that the older generator would not vectorize, or be slow to."""
    _elementwise.add(function)
    return function


def seldom(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Mark a function that takes little of a fit's time, so that to optimize it rarely pays."""
    _seldom.add(function)
    return function


def compiled(
    function: Callable[Arguments, Result],
    static: int | tuple[int, ...] = (),
    like: Callable | None = None,
    often: bool = False,
) -> Callable[Arguments, Result]:
    """Compile a function, under its own name and marks or those of the one that it is `like`.

    One that is called `often`, as on each batch of a stream, is not `seldom` after all.
    Inside a user's transformation, it is their options that hold.
    """
    nested = jax.jit(function, static_argnums=static)
    fixed, marked = (static,) if isinstance(static, int) else static, like or function
    light = _HEAVY if marked in _seldom and not often else _LIGHT
    light *= _SLOW_TO_OPTIMIZE if marked in _elementwise else 1

    @wraps(function)
    def call(*args: Arguments.args, **options: Arguments.kwargs) -> Any:
        leaves, tree = jax.tree.flatten(
            ([arg for place, arg in enumerate(args) if place not in fixed], options)
        )
        if is_traced(leaves) or under_jit():
            return nested(*args, **options)
        types = tuple((getattr(x, "shape", ()), getattr(x, "dtype", type(x))) for x in leaves)
        key = function, tree, types, tuple(args[place] for place in fixed)
        if (program := _programs.pop(key, None)) is None:
            program = _program(function, marked, light, fixed, args, options)
        _programs[key] = program
        if len(_programs) > _MOST_PROGRAMS:
            _programs.pop(next(iter(_programs)), None)
        return program(*args, **options)

    return call


def _program(
    function: Callable, like: Callable, light: float, static: tuple, args: tuple, options: dict
) -> Any:
    def own(*args: Any, **options: Any) -> Any:  # JAX drops the program when this is dropped
        return function(*args, **options)

    own.__name__ = getattr(like, "__name__", "program")
    plain, backend = jax.jit(own, static_argnums=static), jax.default_backend()
    if backend == "gpu" and _understood(**_UNTUNED):
        return jax.jit(own, static_argnums=static, compiler_options=_UNTUNED)
    if backend != "cpu" or not _understood(**_WHOLE, **_OLDER, **_UNOPTIMIZED):
        return plain
    chosen: dict[str, Any] = _WHOLE if like in _elementwise else _WHOLE | _OLDER
    if (work := _work(plain.trace(*args, **options).jaxpr)) < light:
        chosen = _WHOLE | _OLDER | _UNOPTIMIZED
    elif work < _HEAVY and like not in _elementwise:
        chosen = chosen | _LIGHTLY
    return jax.jit(own, static_argnums=static, compiler_options=chosen)


def _work(jaxpr: Any) -> float:
    """Count the entries that a program's operations go through."""
    total = 0.0
    for step in jaxpr.eqns:
        inner = [each for each in jax.tree.leaves(step.params) if hasattr(each, "eqns")]
        if step.params.get("branches_platforms"):  # ours have the CPU's first
            del inner[1:]
        if inner:
            iterations = (
                _ITERATIONS if step.primitive.name == "while" else step.params.get("length", 1)
            )
            total += iterations * sum(map(_work, inner))
        else:
            values = (each.aval for each in (*step.invars, *step.outvars))
            total += max((math.prod(getattr(each, "shape", ())) for each in values), default=0)
    return total


@cache
def _understood(**options: Any) -> bool:
    """Tell whether this version of XLA has the options."""
    try:
        jax.jit(lambda: 0, compiler_options=options).lower().compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True
