"""Fits that must come out the same however the samples are split. 203 divides by nothing here."""

import jax.numpy as jnp
import numpy as np
import scipy.sparse

from jcomp import epca, glm, tca
from tests.epca.cases import POISSON, planted, sizes_over_a_decade, with_gaps
from tests.tca.cases import SHIFTS, jittered

_rng, _signal, _ = planted(203, variances=[90, 50])
SIZES = sizes_over_a_decade(_rng, 203)
COUNTS = with_gaps(_rng, _rng.poisson(_signal * SIZES[:, None]), 0.1)
IMAGES = np.r_[jittered(0, 120)[0], jittered(1, 83)[0]]
PHOTONS = _rng.poisson(np.exp(jittered(0, 203)[0].clip(-2, 2)))


def given_sizes(feed, rows, **options):
    model, _ = epca.fit(
        feed(COUNTS[rows]), POISSON, 2, size_factors=SIZES[rows], tol=1e-5, **options
    )
    return model.components * model.variances[:, None]


def sparse_automatic(feed, rows, **options):
    counts = feed(scipy.sparse.csr_array(COUNTS[rows]))
    model, info = epca.fit(counts, POISSON, size_factors="auto", max_rank=4, tol=1e-5, **options)
    return model.components * model.variances[:, None] * info.edge


def mixture(feed, rows, **options):
    model, _ = tca.fit(
        feed(IMAGES[rows]), SHIFTS, 2, clusters=2, restarts=1, steps=5, tol=0, **options
    )
    return jnp.concatenate([model.mean[:, None], model.loadings], 1)


def log_linear(feed, rows, **options):
    given = {"size_factors": "auto", "covariates": np.cos(np.arange(203))[rows, None]}
    counts = feed(scipy.sparse.csr_array(COUNTS[rows]))
    model, _ = glm.fit(counts, POISSON, 2, steps=2, tol=0, **given, **options)
    return jnp.concatenate([model.effects, model.components * model.variances[:, None] ** 0.5])


def dim_frames(feed, rows, **options):
    model, _ = glm.fit(
        feed(PHOTONS[rows]), POISSON, 0, transforms=SHIFTS, steps=2, tol=0, **options
    )
    return jnp.exp(model.intercept)


FITS = {
    fit.__name__: fit for fit in (given_sizes, sparse_automatic, mixture, log_linear, dim_frames)
}


def whole(data):
    return data


def in_batches(data):
    edges = [0, 40, 40, 95, data.shape[0]]  # uneven, and one of them empty
    return lambda: (data[a:b] for a, b in zip(edges, edges[1:], strict=False))
