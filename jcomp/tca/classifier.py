"""The Bayes classifier (paper, §6.1), and the cluster of an image under any mixture."""

from typing import Any, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from .._base import checks
from .._base.types import Data, Key
from .._data import as_block, for_each_sample, is_stream, over_samples
from ..transforms import Transforms
from ..transforms.sets import check_set
from .data import labels_of, load_images, load_labels
from .diagnostics import Info
from .evidence import Evidence
from .fitting import fit
from .inference import Known, over_images
from .model import Classifier, Mixture, stack
from .moments import robust_moments

# Of the data's variance. A class's own variances fall at the pixels that it happens to leave blank,
# and one stroke there would outweigh all the rest of an image.
_FLOOR = 0.05


@over_samples
def fit_classifier(
    images: Data,
    labels: ArrayLike,
    transforms: Transforms,
    rank: int,
    *,
    key: Key | None = None,
    **options: Any,
) -> tuple[Classifier, Info]:
    """Fit one TCA to each class, and weigh the classes by their sizes.

    Args:
        images: `(n, *shape)`, or a stream, which is then read for each class in turn.
        labels: `(n,)`: numbers or strings. They set shapes, so they cannot be traced.
        transforms: The transformations that the images may have undergone.
        rank: The number of components of each class.
        key: Randomizes the starts.
        **options: Those of `fit`, except `clusters`, `background`, `weights`, `start` and
            `resume`. The classes are fitted apart, so they share no background, and an image has
            no noise scale of its own. Except for
            `method="paper"`, `min_var` is by default 5% of the data's variance, and
            `learn_prior` is True.

    Returns:
        The classifier, and an `Info` whose arrays have a leading axis of classes.

    Examples:
        >>> import numpy as np
        >>> from jcomp import tca, transforms
        >>> rng = np.random.default_rng(0)
        >>> shapes = {"spike": [0, 0, 2, 0, 0, 0], "step": [0, 1, 1, 1, 0, 0]}
        >>> labels = rng.choice(list(shapes), 60)
        >>> signals = np.array([np.roll(shapes[name], rng.integers(6)) for name in labels])
        >>> signals = signals + rng.normal(0, 0.1, signals.shape)
        >>> shifts = transforms.shifts((6,), None, boundary="wrap")
        >>> classifier, info = tca.fit_classifier(signals, labels, shifts, rank=0)
        >>> tca.predict(classifier, [[0, 0, 0, 0, 0, 2]]).tolist()
        ['spike']
    """
    refused = options.keys() & {"clusters", "weights", "pose_prior", "transfer", "start", "resume"}
    if refused := refused | ({"background"} if options.get("background") else set()):
        raise ValueError(f"fit_classifier does not take {min(refused)}.")
    check_set(transforms)
    rank, mask = checks.whole("rank", rank), options.get("mask")
    mask = checks.feature_mask(mask, transforms.shape)
    loading = {name: options.get(name) for name in ("batch_size", "mesh")}
    classes, members, counts = load_labels(labels)
    if not is_stream(images):
        images = block = as_block(images)
        if block.shape[0] != len(members):
            raise ValueError(f"There are {block.shape[0]} images but {len(members)} labels.")
    # Checked here, so that an error gives an image's place in the whole set.
    whole = load_images(images, transforms, mask, **loading)
    in_place = is_stream(images) or whole.split is not None
    key = checks.random_key(0 if key is None else key)

    fits, options = [], options | {"background": False}
    if options.get("method") != "paper":
        options.setdefault("learn_prior", True)
        if options.get("min_var") is None:
            options["min_var"] = _FLOOR * robust_moments(whole, mask, False).scale ** 2
    for k, count in enumerate(counts):
        subset, weights = images, members == k
        if not in_place:  # padded to the largest class, so that all share one compiled program
            rows = np.resize(np.flatnonzero(weights), counts.max())
            subset, weights = block[rows], np.arange(counts.max()) < count
        samples: Any = load_images(subset, transforms, mask, weights, **loading)
        fits.append(fit(samples, transforms, rank, key=jax.random.fold_in(key, k), **options))
    classifier, info = _assemble(fits, counts / counts.sum(), classes=tuple(classes.tolist()))
    checks.announce(info)
    return classifier, info


@jax.jit(static_argnames="classes")
def _assemble(fits: list, shares: Array, classes: tuple) -> tuple[Classifier, Info]:
    models, infos = zip(*fits, strict=True)
    shares = shares.astype(models[0].mean.dtype)
    mixture = stack(list(models), jnp.log(shares)).replace(
        center=(shares * jnp.stack([model.center for model in models])).sum(),
        scale=(shares * jnp.stack([model.scale for model in models])).sum(),
        count=sum(model.count for model in models),
    )
    info = jax.tree.map(lambda *leaves: jnp.stack(leaves), *infos)
    return Classifier(**vars(mixture), classes=classes), info


@for_each_sample
def class_probabilities(
    model: Mixture, images: Data, *, log: bool = False, **known: Unpack[Known]
) -> Float[Array, "p c"]:
    """Return P(class | image), or P(cluster | image), by Bayes' rule; or its logarithm."""
    log_probabilities = over_images(_log_probabilities, model, images, **known)
    return log_probabilities if log else jnp.exp(log_probabilities)


def _log_probabilities(evidence: Evidence) -> Float[Array, "n c"]:
    return jax.nn.log_softmax(evidence.by_cluster)


@for_each_sample
def predict(model: Mixture, images: Data, **known: Unpack[Known]) -> Array | np.ndarray:
    """Return each image's most probable label, or for a plain `Mixture` its cluster's index.

    Labels that are strings come back in a NumPy array, and so only outside `jit`.
    """
    best = class_probabilities(model, images, log=True, **known).argmax(1)
    if not isinstance(model, Classifier):
        return best
    return labels_of(model.classes, best)
