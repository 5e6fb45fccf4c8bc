"""Go through a batch of images, and keep a summary of the evidence on each."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from .._base.control import join_and_sum
from .._data import Batch
from .chunks import Chunk, chunks, for_batch
from .data import for_model
from .evidence import Evidence
from .evidence_refined import Compensated, Filtered, Refined
from .likelihood import IMPOSSIBLE
from .model import Classifier, Mixture, Model, cluster_of, resamples
from .refine import Refiner
from .search import Searcher
from .transfer import Filterer


def summarize(batch: Batch, model: Model | Mixture, summary: Callable[[Evidence], Any]) -> Any:
    """Summarize the evidence on each image, a chunk of bounded memory at a time."""
    mixture = for_batch(model, batch)
    searcher = Searcher.of(mixture, batch.values.complete)
    refiner = Refiner.of(searcher) if resamples(mixture) else None
    filterer = None if mixture.noise_spectrum is None else Filterer.of(searcher)
    parts, by_class = chunks(batch, mixture, searcher.poses), None
    if isinstance(mixture, Classifier) and (mixture.refine or mixture.nuisance is not None):
        by_class = _by_class(batch, mixture)
        by_class = jnp.resize(by_class, (*parts.weights.shape, len(mixture)))

    def one(both: tuple[Chunk, Any]) -> tuple[Any, None]:
        chunk, by_class = both
        images, log_prior = for_model(chunk.images, mixture), chunk.log_prior(searcher.poses)
        if by_class is not None:
            others = jnp.arange(len(mixture))[:, None] != by_class.argmax(1)[None]
            log_prior += (IMPOSSIBLE * others).astype(images.dtype)[:, None, :, None]
        if refiner is not None:
            found: Evidence = Refined.by(refiner, images, log_prior)
        elif filterer is not None:
            found = Filtered.by(filterer, images, chunk.gains(filterer.rings), log_prior)
        elif mixture.refine:
            found = Compensated.by(searcher, images, log_prior)
        else:
            found = Evidence.of(searcher, images, searcher.search(images, log_prior), log_prior)
        if by_class is not None:
            total = found.density.replace(log_prob=jax.nn.logsumexp(by_class, 1))
            found = found.replace(by_cluster=by_class, density=total)
        return summary(found), None

    return jax.tree.map(lambda x: x[: len(batch.index)], join_and_sum(one, (parts, by_class))[0])


def _by_class(batch: Batch, classifier: Classifier) -> Float[Array, "n c"]:
    """Return log p(x, class). Each class was fitted alone, so it weighs and refines for itself."""

    def one(k: Int[Array, ""]) -> Float[Array, " n"]:
        return summarize(batch, cluster_of(classifier, k), Evidence.log_prob)

    log_weights = jax.nn.log_softmax(classifier.log_weights)
    return jax.lax.map(one, jnp.arange(len(classifier))).T + log_weights[None]
