"""The classifiers of the paper's Table 1, the two follow-ups that it leaves open, and ours."""

import warnings
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC

from jcomp import tca, transforms

from .config import DigitsConfig
from .data import SHAPE, labelled, paper_shears

Rows = Float[np.ndarray, "n 64"]
Labels = Int[np.ndarray, " n"]
FROM_FA = "TCA, regularized, from FA"
_MOST_NEIGHBOURS = 9
_KERNEL_WIDTHS = {"gamma": [0.1, 0.2, 0.4]}


def fit_generative(
    train: Float[np.ndarray, "10 k 8 8"], method: str, config: DigitsConfig, seed: int
) -> tca.Classifier:
    """Fit each class by the paper's EM. The method is "FA", "TCA" or "TCA, regularized"."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # the paper fixes the set
        classifier, _ = tca.fit_classifier(
            *labelled(train),
            transforms.identity(SHAPE) if method == "FA" else paper_shears(),
            config.rank,
            key=jax.random.key(seed),
            **_paper_em(config, regularized=method == "TCA, regularized"),
        )
    return classifier


def fit_from_fa(
    train: Float[np.ndarray, "10 k 8 8"], fa: tca.Classifier, config: DigitsConfig
) -> tca.Classifier:
    """Depart from the paper: start each class's TCA from its FA, and regularize the prior."""
    shears, options = paper_shears(), _paper_em(config, regularized=True)
    weights = np.ones(train.shape[1], bool)  # as in fit_classifier, to share its compiled programs
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # the paper fixes the set
        fits = [
            tca.fit(images, shears, config.rank, start=fa[digit], weights=weights, **options)
            for digit, images in enumerate(train)
        ]
    fitted = (model.params for model, _ in fits)
    return fa.replace(transforms=shears, **jax.tree.map(lambda *each: np.stack(each), *fitted))


def _paper_em(config: DigitsConfig, regularized: bool) -> dict[str, Any]:
    return {
        "method": "paper",
        "steps": config.steps,
        "tol": 0,
        "min_var": config.min_var,
        "learn_prior": True,
        "prior_count": config.prior_count if regularized else 0.0,
    }


def fit_neighbours(rows: Rows, labels: Labels) -> KNeighborsClassifier:
    """Return k-NN with the k whose leave-one-out error is least."""
    knn = KNeighborsClassifier(_MOST_NEIGHBOURS).fit(rows, labels)
    nearest = labels[knn.kneighbors(return_distance=False)]  # with no query, each row is left out
    votes = np.cumsum(nearest[..., None] == knn.classes_, axis=1)  # rows, k, classes
    correct = knn.classes_[votes.argmax(2)] == labels[:, None]
    return knn.set_params(n_neighbors=1 + int(correct.sum(0).argmax()))


def fit_svm(rows: Rows, labels: Labels) -> GridSearchCV:
    """Return a support vector machine whose Gaussian kernel's width is cross-validated."""
    return GridSearchCV(SVC(C=10), _KERNEL_WIDTHS, cv=3).fit(rows, labels)


def classify(
    train: Float[np.ndarray, "10 k 8 8"],
    test: Float[np.ndarray, "m 8 8"],
    config: DigitsConfig,
    seed: int,
) -> tuple[dict[str, list[int]], int]:
    """Return each method's labels for the test images, and the k of k-NN."""
    images, labels = labelled(train)
    rows, queries = images.reshape(len(images), -1), test.reshape(len(test), -1)
    knn = fit_neighbours(rows, labels)
    predictions = {"k-NN": knn.predict(queries), "SVM": fit_svm(rows, labels).predict(queries)}
    fitted = {m: fit_generative(train, m, config, seed) for m in ("FA", "TCA", "TCA, regularized")}
    fitted[FROM_FA] = fit_from_fa(train, fitted["FA"], config)
    predictions |= {method: tca.predict(classifier, test) for method, classifier in fitted.items()}
    return {method: found.tolist() for method, found in predictions.items()}, knn.n_neighbors
