import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jcomp import linalg
from jcomp._base.control import repeat
from tests.common import assert_close, assert_finite, tolerance


def spd(rng, *shape):
    roots = rng.normal(size=(*shape, 2 * shape[-1]))
    return roots @ roots.swapaxes(-1, -2)


def with_spectrum(values, dtype):
    basis = np.linalg.qr(np.random.default_rng(0).normal(size=(len(values),) * 2))[0]
    return ((basis * values) @ basis.T).astype(dtype), basis


def top(matrix, rank, tol, floor=1.9):
    shape = len(matrix), linalg.block_width(rank)
    start = np.random.default_rng(1).normal(size=shape).astype(matrix.dtype)
    operator = jax.tree_util.Partial(linalg.matmul, matrix)
    floor = jnp.array(floor, matrix.dtype)
    pairs = linalg.top_eigenpairs(operator, start, rank, tol=tol, max_passes=200, floor=floor)
    return pairs.replace(values=pairs.values[:rank], vectors=pairs.vectors[:, :rank])


def test_inverse_cholesky_matches_lapack(dtype):
    matrices = spd(np.random.default_rng(0), 3, 4, 6)
    factor, log_det = linalg.inverse_cholesky(jnp.asarray(matrices, dtype))
    assert_close(factor, np.linalg.inv(np.linalg.cholesky(matrices)), tolerance(dtype))
    assert_close(log_det, np.linalg.slogdet(matrices)[1], tolerance(dtype))


def test_two_batched_solves_in_one_program_finish():
    """With LAPACK, this is the program that deadlocks jaxlib 0.10 on two cores."""
    matrices = spd(np.random.default_rng(0), 2, 2000, 20).astype(np.float32)
    ones = jnp.ones((2000, 20))
    both = jax.jit(lambda m: (linalg.solve_spd(m[0], ones), linalg.solve_spd(m[1], ones)))
    assert_close(np.stack(both(matrices)), np.linalg.inv(matrices).sum(-1), 1e-4)


@pytest.mark.parametrize("tol", [None, 1e-12])
def test_conjugate_gradients_solve_each_system(tol, x64):
    rng = np.random.default_rng(0)
    matrices, targets = spd(rng, 3, 6), rng.normal(size=(3, 6)) * [[1], [1e-6], [0]]
    found = linalg.conjugate_gradients(
        lambda rows: jnp.einsum("sij,sj->si", matrices, rows),
        lambda rows: rows / matrices.diagonal(0, 1, 2),
        jnp.asarray(targets),
        12,
        tol=tol,
    )
    np.testing.assert_allclose(found, np.linalg.solve(matrices, targets[..., None])[..., 0], 1e-6)


def test_conjugate_gradients_halt_a_singular_system_alone():
    diagonals, same = jnp.array([[1, 2], [1e-12, 1e-12]]), lambda rows: rows
    found = linalg.conjugate_gradients(
        diagonals.__mul__, same, jnp.ones((2, 2)), 9, tol=1e-6, flat=jnp.full(2, 1e-6)
    )
    assert_close(found, [[1, 0.5], [0, 0]], 1e-6)


def test_lanczos_resolves_eigenvalues_just_above_a_dense_bulk(dtype):
    values = np.r_[9, 9, 2.1, 2.05, np.linspace(2, 0, 396)]
    matrix, _ = with_spectrum(values, dtype)
    pairs = top(matrix, 6, tolerance(dtype, 1e-3, 1e-8))
    assert 1 < pairs.passes < 100
    assert_close(pairs.values, values[:6], tolerance(dtype, 1e-5, 1e-12))
    assert_close(pairs.vectors.T @ pairs.vectors, np.eye(6), tolerance(dtype))


@pytest.mark.parametrize("true_rank", [0, 3])
def test_lanczos_survives_an_operator_of_low_rank(true_rank):
    values = np.r_[np.arange(true_rank, 0, -1), np.zeros(400 - true_rank)]
    pairs = top(with_spectrum(values, np.float32)[0], 6, 1e-3)
    np.testing.assert_allclose(pairs.values, values[:6], atol=1e-5)
    assert_close(pairs.vectors.T @ pairs.vectors, np.eye(6), 1e-4)


def test_lanczos_derivatives_equal_those_of_eigh_to_second_order(x64):
    matrix, _ = with_spectrum(np.r_[9, 5, 3, np.linspace(2, 0, 297)], np.float64)
    change = spd(np.random.default_rng(2), 300) / 600
    probe = np.random.default_rng(3).normal(size=300)

    def ours(t):
        pairs = top(matrix + t * change, 3, 1e-11)
        return (pairs.values * (probe @ pairs.vectors) ** 2).sum()

    def lapack(t):
        values, vectors = jnp.linalg.eigh(matrix + t * change)
        return (values * (probe @ vectors) ** 2)[-3:].sum()

    def derivatives(function):
        return jax.jit(lambda t: jax.jvp(jax.grad(function), (t,), (1.0,)))(0.0)

    np.testing.assert_allclose(derivatives(ours), derivatives(lapack), rtol=1e-7)


@pytest.mark.parametrize("solver", ["eigh", "right_singular", "lanczos"])
def test_the_backward_pass_keeps_eigenvectors_whose_sign_a_second_solve_could_flip(solver):
    matrix, _ = with_spectrum(np.r_[9, np.linspace(2, 0, 299)], np.float32)
    vectors = {
        "eigh": lambda matrix: linalg.eigh(matrix)[1],
        "right_singular": lambda matrix: linalg.right_singular(matrix)[1],
        "lanczos": lambda matrix: top(matrix, 1, 1e-4).vectors,
    }[solver]

    def loss(start):
        def step(vector, _):
            return vectors(matrix + jnp.outer(vector, vector))[:, 0]

        return (repeat(step, start, np.arange(2)) ** 4).sum()

    def solves(function):
        program = jax.jit(function).lower(matrix[0]).compile().as_text()
        return program.count('custom_call_target="lapack')

    assert solves(jax.grad(loss)) == solves(loss) > 0


def test_projector_has_the_right_derivative_at_a_tie_where_eigh_has_nan():
    def projector(decompose, matrix):
        values, vectors = decompose(matrix)
        return (vectors * (values > 1.5)[None]) @ vectors.T

    matrix = jnp.diag(jnp.array([2.0, 2.0, 1.0]))
    change = (jnp.ones((3, 3)),)
    _, naive = jax.jvp(lambda m: projector(jnp.linalg.eigh, m), (matrix,), change)
    _, ours = jax.jvp(lambda m: projector(linalg.eigh, m), (matrix,), change)
    assert not np.isfinite(naive).all()
    assert_finite(ours)
    assert_close(ours, [[0, 0, 1], [0, 0, 1], [1, 1, 0]], 1e-6)
