"""The measure of an alignment: how well two halves of the samples agree, before it and after."""

import math
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from .. import tca
from ._data import Input
from ._posed import Posed
from ._poses import moving_axes
from ._report import Section, axes
from ._result import blanked, derived


@dataclass(frozen=True)
class Agreement:
    """The Fourier ring correlation of the samples as measured, and as aligned."""

    before: tca.RingCorrelation
    after: tca.RingCorrelation
    data: Input

    @property
    def summary(self) -> dict[str, float | None]:
        """Both means over the frequencies that the aligned samples resolve, and that resolution."""
        period = self.after.resolution
        return {
            "before": self.before.mean(period),
            "after": self.after.mean(period),
            "resolution": period if math.isfinite(period) else None,
        }

    @property
    def finding(self) -> str:
        """The same in words."""
        found = self.summary
        text = "The Fourier ring correlation between the file's first and second half is"
        if found["resolution"] is None:
            return f"{text} {found['after']:z.2f} once aligned: they agree no better than noise."
        return (
            f"{text} {found['before']:z.2f} before aligning, and {found['after']:z.2f} after, for "
            f"periods down to {found['resolution']:.1f} {self._unit}s."
        )

    @property
    def section(self) -> Section:
        """Both curves."""
        ax = axes(f"frequency, in cycles a {self._unit}", "FRC", 7, counts=False)
        for name, each in {"before": self.before, "after": self.after}.items():
            ax.plot(each.frequencies, each.correlations, ".-", markersize=4, label=name)
        ax.axhline(1 / 7, color="gray", linestyle=":")
        ax.set_xlim(0, 0.5)
        ax.set_ylim(top=1.05)
        ax.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
        text = (
            "The correlation (FRC) between the means of the file's first and second half, by "
            "frequency. A good alignment raises it, and the dotted line marks the resolution. What "
            "aligning could make of pure noise is taken off."
        )
        return Section("Fourier ring correlation", text, [ax])

    @property
    def _unit(self) -> str:
        return "pixel" if len(self.data.shape) > 2 else "point"


def means_and_agreement(
    posed: Posed, data: Input, members: Int[np.ndarray, " n"]
) -> tuple[Float[np.ndarray, "groups 2 ..."], Agreement]:
    """Average each group's samples, as measured and as aligned, and judge the largest group."""

    def both(images: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return np.stack([blanked(images, posed.model.mask), posed.aligned(images, rows)], 1)

    sizes = np.bincount(members)
    largest = members == sizes.argmax()
    bins = np.where(largest & (2 * largest.cumsum() > sizes.max()), len(sizes), members)
    (sums, counts), start = np.zeros((2, len(sizes) + 1, 2, *data.shape[1:])), 0
    for batch in derived(data, sums.shape[1:], both).batches():
        own, start = bins[start : start + len(batch)], start + len(batch)
        for k in np.unique(own):
            sums[k] += np.nansum(batch[own == k], 0, float)
            counts[k] += (~np.isnan(batch[own == k])).sum(0)
    with np.errstate(invalid="ignore"):  # a pixel may be missing throughout
        halves = (sums / counts)[[sizes.argmax(), -1]]
        for each in sums, counts:
            each[sizes.argmax()] += each[-1]
        means = (sums / counts)[:-1]
    if posed.model.background is not None:
        halves[:, 0] -= np.asarray(posed.model.background)
    moving, log_poses = tuple(moving_axes(data)), math.log(len(posed.model.transforms))
    before = tca.RingCorrelation.of(halves[:, 0], sizes.max(), 0, moving)
    after = tca.RingCorrelation.of(halves[:, 1], sizes.max(), log_poses, moving)
    return means, Agreement(before, after, data)
