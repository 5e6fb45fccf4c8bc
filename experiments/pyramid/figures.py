"""The figures of the pyramid experiment."""

import numpy as np

from jcomp import tca

from ..drawing import Mosaic, charts, mosaics, parameters
from ..results import Picture, Spread
from ..subspaces import Subspace, principal_components
from .config import PyramidConfig
from .recovery import Peaks, recovered_normals
from .scene import Scenes, surface_normals

_SHOWN, _COLUMNS = 144, 12


def overview(scenes: Scenes, model: tca.Model) -> Picture:
    """Show a few images, what TCA sees in them, and its components beside PCA's."""
    shown, principal = scenes.images[:8], principal_components(scenes.images, model.rank)[0]
    figure = mosaics(
        [Mosaic("a lit pyramid, somewhere in clutter", shown)],
        [Mosaic("what TCA finds in each image", tca.denoise(model, shown))],
        [
            Mosaic("PCA's components", principal.loadings, signed=True),
            Mosaic("TCA's components", model.loadings, signed=True),
        ],
        width=6.5,
    )
    return Picture("overview", "The task, and the result at convergence.", figure)


def training_set(scenes: Scenes, model: tca.Model, config: PyramidConfig) -> Picture:
    """Show the training images, as given and aligned."""
    aligned = tca.align(model, scenes.images)
    figure = mosaics(
        [
            Mosaic("training images", scenes.images[:_SHOWN], _COLUMNS),
            Mosaic(f"registered, after {config.steps} steps", aligned[:_SHOWN], _COLUMNS),
        ]
    )
    caption = "Figure 1: a pyramid at random places in clutter, under random light."
    return Picture("training_set", f"{caption} On the right, TCA has registered them.", figure)


def models(scenes: Scenes, early: tca.Model, late: tca.Model, config: PyramidConfig) -> Picture:
    """Show the principal components, and the TCA at both steps."""
    components = principal_components(scenes.images, 8)[0].loadings
    figure = mosaics(
        [Mosaic("PCA: the first 8 scaled components", components, signed=True)],
        parameters(early, f"step {config.paper_steps}: "),
        parameters(late, f"step {config.steps}: "),
        width=8,
    )
    caption = (
        "Figure 2a and 2b: PCA, then TCA where the paper stops and at convergence. Components are "
        "blue below 0 and red above. Noise maps are four standard deviations, on the images' scale."
    )
    return Picture("models", caption, figure)


def samples(early: tca.Model, late: tca.Model, config: PyramidConfig) -> Picture:
    """Show samples with no noise and no shifts."""
    row = [
        Mosaic(f"after {steps} steps", Subspace.of(model).samples(_SHOWN, config.seed), _COLUMNS)
        for steps, model in ((config.paper_steps, early), (config.steps, late))
    ]
    return Picture("fantasies", "Figure 2c: samples without noise or shifts.", mosaics(row))


def progress(recovered: Spread, config: PyramidConfig) -> Picture:
    """Plot the recovered positions against the step."""
    figure, ax = charts(1, 1, 2.8)
    ax.plot(np.arange(1, config.steps + 1), 100 * recovered.values.T, color="C0", lw=1)
    ax.axvline(config.paper_steps, color="k", ls=":", lw=1)
    ax.set(xlabel="steps of EM", ylabel="positions recovered, %", ylim=(0, 102))
    caption = "The progress of each trial's best fit. The dotted line is where the paper stops."
    return Picture("progress", caption, figure)


def normals(early: tca.Model, late: tca.Model, config: PyramidConfig) -> Picture:
    """Show the true and the recovered surface normals."""
    fields = {
        "true": surface_normals(),
        f"after {config.paper_steps} steps": recovered_normals(early),
        f"after {config.steps} steps": recovered_normals(late),
    }
    figure, axes = charts(1, 3)
    for ax, (title, (down, right, up)) in zip(axes, fields.items(), strict=True):
        ax.imshow(up, cmap="gray", vmin=0, vmax=1.1)
        ax.quiver(right, down, angles="xy", scale_units="xy", scale=1, pivot="mid", color="C3")
        ax.set_title(title, size=10)
        ax.set_axis_off()
    caption = (
        "The surface normals, and the nearest that combinations of the loadings come to them. "
        "Arrows are the part within the image's plane, and brightness the part towards the viewer."
    )
    return Picture("normals", caption, figure)


def two_peaks(scenes: Scenes, peaks: Peaks) -> Picture:
    """Show one image's two posterior modes."""
    slanting = np.argsort(np.linalg.norm(scenes.lights[:, :2], axis=1))[len(scenes.lights) // 2 :]
    i = slanting[np.argsort(peaks.weights[slanting].min(1))[len(slanting) // 2]]
    figure, axes = charts(1, 4, 2.8, width_ratios=[1, 1, 1, 1.2])
    Mosaic("a new image", scenes.images[i][None]).draw(axes[0])
    for k, label in enumerate(("upright", "rotated by 180°")):
        weight, (down, right, _) = peaks.weights[i, k], peaks.lights[i, k]
        Mosaic(f"{label}: weight {weight:.2f}", peaks.latents[i, k][None]).draw(axes[1 + k])
        axes[3].scatter(right, down, 20 + 200 * weight)
        axes[3].annotate(label, (right, down), (0, 9), textcoords="offset points", ha="center")
    axes[3].plot(*scenes.lights[i, 1::-1], "k+")
    axes[3].set(xlim=(-1.3, 1.3), ylim=(1.3, -1.3), xlabel="light, right", ylabel="light, down")
    caption = (
        "The two modes of the posterior (§2.2), for a typical new image in slanting light: the "
        "latent image at each, and the light that it implies. The cross is the true light. The "
        "weights differ only because the learned pyramid is not exactly symmetric."
    )
    return Picture("two_peaks", caption, figure)
