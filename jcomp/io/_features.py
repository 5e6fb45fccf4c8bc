"""One type of feature out of several: genes, antibodies and peaks do not mix."""

from dataclasses import replace
from itertools import compress

import numpy as np

from ._datasets import Names
from ._source import Source, choose

GENES = "Gene Expression"


def of_type(source: Source, types: Names, chosen: str | None) -> Source:
    """Keep the features of the chosen type, or else of the only one."""
    kept = np.array(types) == choose(dict.fromkeys(types), chosen, "layer", "feature type")
    if kept.all():
        return source
    about = source.annotations
    return replace(
        source,
        shape=(source.shape[0], int(kept.sum())),
        rows=lambda start, stop: source.rows(start, stop)[:, kept],
    ).annotated(
        feature_names=tuple(compress(about.feature_names or (), kept)),
        feature_labels=tuple(compress(about.feature_labels or (), kept)),
    )
