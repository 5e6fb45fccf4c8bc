"""The driver fits a model that has nothing to do with TCA: a mixture of biased coins."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit, logsumexp

from jcomp import _data, _em
from jcomp._base.pytree import PyTree
from tests.common import assert_close, assert_matches_differences

_rng = np.random.default_rng(0)
TOSSES = _rng.integers(5, 15, 300)
HEADS = _rng.binomial(TOSSES, _rng.choice([0.2, 0.7], 300))[:, None].astype(float)


class Coins(PyTree):
    """Two equally likely coins, each with a prior of `strength` heads and as many tails."""

    strength: float

    def init(self, samples, restart, take):
        return jnp.array([0.5, 0.5], samples.dtype) + 0.1 * restart * jnp.array([-1, 1])

    def e_step(self, samples, bias):
        return samples.sum(Coins.expect, bias)

    @staticmethod
    def expect(batch, bias):
        heads, tosses = batch.values.entries, batch.extras["coins"]["tosses"][:, None]
        joint = heads * jnp.log(bias)[None] + (tosses - heads) * jnp.log1p(-bias)[None]
        shares = jax.nn.softmax(joint)
        total = (batch.present * jax.nn.logsumexp(joint, 1)).sum()
        return total, ((shares * heads).sum(0), (shares * tosses).sum(0))

    def m_step(self, samples, bias, statistics):
        return (statistics[0] + self.strength) / (statistics[1] + 2 * self.strength)

    def penalty(self, bias):
        return -self.strength * jnp.log(bias * (1 - bias)).sum()

    def searching(self, bias):
        return False

    turned_down = searching

    def steps_alone(self):
        return self

    def point_of(self, bias):
        return jax.scipy.special.logit(bias)

    def at(self, bias, point):
        return jax.nn.sigmoid(point)

    def plain_step(self, samples, bias):
        total, statistics = self.e_step(samples, bias)
        return self.point_of(self.m_step(samples, bias, statistics)), total, self.penalty(bias)


def fit(
    heads,
    strength=2.0,
    tol=1e-13,
    callback=None,
    resume=None,
    steps=60,
    derivative="unrolled",
    **loading,
):
    extras = {"coins": {"tosses": TOSSES}}
    samples = _data.load(heads, lambda block, _: block, extras, **loading)
    schedule = _em.Schedule(steps=steps, restarts=2, count=300.0, tol=tol, derivative=derivative)
    return _em.run(Coins(strength=strength), samples, schedule, callback, resume)


def optimum():
    def loss(logits):
        bias = expit(logits)
        joint = HEADS * np.log(bias) + (TOSSES[:, None] - HEADS) * np.log1p(-bias)
        return -logsumexp(joint, 1).sum() - 2 * np.log(bias * (1 - bias)).sum()

    found = minimize(loss, [-1, 1], method="Nelder-Mead", tol=1e-10)
    return expit(found.x), -found.fun / 300


WAYS = {
    "in memory": fit,
    "streamed": lambda heads: fit(heads, batch_size=70),
    "on a mesh": lambda heads: fit(heads, mesh=jax.make_mesh((1,), ("samples",))),
    "under jit": jax.jit(fit),
}


@pytest.mark.parametrize("way", WAYS)
def test_the_better_restart_reaches_the_optimum(way, dtype):
    bias, record = WAYS[way](HEADS.astype(dtype))
    best, objective = optimum()
    assert_close(bias, best, 1e-3)
    assert record.objective[-1] == pytest.approx(objective, rel=1e-5)
    assert record.restarts[1] > record.restarts[0] + 0.1  # the first is stuck on a saddle
    assert np.diff(record.objective).min() > -1e-5


def test_a_resumed_fit_ends_alike():
    seen = []
    whole = fit(HEADS, tol=1e-5, callback=seen.append)
    assert seen[-2].restart == 1
    jax.tree.map(np.testing.assert_array_equal, fit(HEADS, tol=1e-5, resume=seen[-2]), whole)


def test_gradients(x64):
    point = {"heads": HEADS, "strength": np.array(2.0)}
    assert_matches_differences(lambda p: fit(**p, tol=0)[0][0], point)
