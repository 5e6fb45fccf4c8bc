"""What a model file holds. This table is the format: a class's fields only have to agree with it.

To give a class a new field, raise `FORMAT`, and add the field here with the value that it takes in
older files. To rename one, keep its stored name. To drop one, say until which format it was stored,
and let `migrate` carry over what it held.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from .. import epca, families, glm, tca, transforms
from .._base.pytree import PyTree
from .._em import History
from ..glm import batches, sizes, state
from ..tca.model import Nuisance
from ..tca.schedule import Schedule, Stage
from ..transforms.chains import Chain
from ..transforms.functions import Function
from ..transforms.maps import Affine, Field
from ..transforms.sections import Sections
from ..transforms.sets import Part
from ..transforms.tables import Table

FORMAT = 5

Fields = dict[str, Any]


@dataclass(frozen=True)
class Added:
    """A field that came with some format, and its value given the fields of an older file."""

    since: int
    value: Callable[[Fields], Any] = lambda _: None
    until: int = FORMAT


@dataclass(frozen=True)
class Entry:
    """One class in a file.

    Attributes:
        kind: The class.
        original: The names of the fields that it has always had, as they are stored.
        added: Those that came later.
        attributes: The class's name for a stored one, where they differ.
        migrate: Returns the fields that change because of those that were dropped.
    """

    kind: type[PyTree]
    original: str
    added: dict[str, Added] = field(default_factory=dict)
    attributes: dict[str, str] = field(default_factory=dict)
    migrate: Callable[[Fields], Fields] = lambda _: {}

    def stored(self, version: int = FORMAT) -> dict[str, str]:
        """Return the attribute for each name that a file of this format stores."""
        later = [
            name for name, added in self.added.items() if added.since <= version <= added.until
        ]
        return {name: self.attributes.get(name, name) for name in self.original.split() + later}

    def upgrade(self, fields: Fields, version: int) -> Fields:
        """Return today's attributes, given what a file of this format stores."""
        if odd := fields.keys() ^ self.stored(version).keys():
            raise ValueError(f"its {self.kind.__name__} differs in the field {min(odd)!r}")
        fields = fields | {n: a.value(fields) for n, a in self.added.items() if a.since > version}
        fields |= self.migrate(fields)
        return {attribute: fields[name] for name, attribute in self.stored().items()}


def _masking_stuck_pixels(fields: Fields) -> Fields:
    """Format 2 held a screen, whose stuck pixels were repaired. They are now masked."""
    if (screen := fields.get("screen")) is None or not screen["stuck"].any():
        return {}
    return {"mask": ~screen["stuck"] & (True if fields["mask"] is None else fields["mask"])}


_TCA = "mean loadings latent_var noise_var log_prior transforms mask center scale"
_TCA_ADDED = dict.fromkeys(["background", "count", "knots"], Added(2))
_TCA_ADDED |= dict.fromkeys(["nuisance", "smoothness", "background_var", "schedule"], Added(3))
_TCA_ADDED["noise_spectrum"] = Added(4)
_TCA_ADDED["screen"] = Added(2, until=2)
_TCA_ADDED["refine"] = Added(2, lambda _: False)
_GLM_ADDED = dict.fromkeys(
    ["count", "size_prior", "mixture", "outlier_limit", "loading_var"], Added(3)
)
_GLM_ADDED |= {
    "ceiling": Added(5),
    "levels": Added(2, until=2),
    "coding": Added(3, lambda old: old["levels"] and (("covariates", old["levels"], False),)),
    "groups": Added(3, lambda old: (int(bool(old["levels"])),) * len(old["covariate_center"])),
}
DROPPED = {"tca.Screen"}  # classes of older formats, which are read as plain fields
SCHEMA = {
    "epca.Model": Entry(
        epca.Model,
        "mean components variances noise_var family mask directions spikes gamma count "
        "size_factors size_reference",
        {
            "inflation": Added(2, lambda _: 1.0),
            "noise_level": Added(2),
            "outlier_limit": Added(2, lambda _: 0.0),
        },
    ),
    "tca.Model": Entry(tca.Model, _TCA, _TCA_ADDED, migrate=_masking_stuck_pixels),
    "tca.Mixture": Entry(
        tca.Mixture, f"{_TCA} log_weights", _TCA_ADDED, migrate=_masking_stuck_pixels
    ),
    "tca.Classifier": Entry(
        tca.Classifier, f"{_TCA} log_weights classes", _TCA_ADDED, migrate=_masking_stuck_pixels
    ),
    "tca.Progress": Entry(
        tca.Progress,
        "model log_likelihood objective restarts best",
        {"start_step": Added(2, lambda _: 0)},
    ),
    "tca.Info": Entry(
        tca.Info,
        "log_likelihood objective converged steps restarts valid backend sensor_noise",
        dict.fromkeys(["survey", "candidates"], Added(2)),  # None in a Progress
    ),
    "tca.Nuisance": Entry(Nuisance, "brightness dof tail junk"),
    "tca.Schedule": Entry(Schedule, "rows position stride given history objective"),
    "tca.Stage": Entry(Stage, "leave_one_out lead heavy_tails recenter components pooling even"),
    "glm.Model": Entry(
        glm.Model,
        "intercept effects loadings components variances log_weights readout family transforms "
        "flux_shape mask used average covariate_center covariate_scale size_factors size_reference "
        "state",
        _GLM_ADDED,
    ),
    "glm.Info": Entry(glm.Info, "log_likelihood objective converged steps restarts valid survey"),
    "glm.State": Entry(
        state.State,
        "params rows total penalty usage worth target fold pace refusals",
        {"history": Added(3)},
        attributes={
            "worth": "elbo_gain",
            "fold": "expansion",
            "pace": "step_size",
            "refusals": "rejections",
        },
    ),
    "glm.Params": Entry(
        state.Params,
        "basis log_weights log_uncertainty log_strength log_shape",
        dict.fromkeys(
            ["levels", "log_limit", "log_effect_strength", "size_prior", "mixture"], Added(3)
        )
        | {"ceiling": Added(5)},
    ),
    "glm.Rows": Entry(
        state.Rows,
        "design log_var log_size pull pace value constant share",
        {"log_size_var": Added(3)},
        attributes={"pull": "prior_precision", "pace": "step_size", "share": "responsibility"},
    ),
    "glm.Fold": Entry(state.Expansion, "mixing log_scale", {"level": Added(3)}),
    "glm.SizePrior": Entry(sizes.SizePrior, "mean log_var"),
    "glm.Mixture": Entry(
        batches.Mixture, "centers offsets local logits whitener log_strength seeded"
    ),
    "History": Entry(History, "point image residual differences changes length"),
    "Transforms": Entry(
        transforms.Transforms,
        "shape latent_shape parameters boundary interpolation maps table every_shift",
        {
            "layout": Added(2, lambda old: "cyclic" if old["table"] is None else "table"),
            "radius": Added(2),
            "frames": Added(2),
        },
    ),
    "Affine": Entry(Affine, "matrices translations"),
    "Field": Entry(Field, "displacements"),
    "Table": Entry(Table, "indices weights latent_size copies", attributes={"weights": "shares"}),
    "Chain": Entry(Chain, "links rows signed latent_size pixels"),
    "Part": Entry(Part, "transforms"),
    "Sections": Entry(Sections, "rotations shape size spacing"),
    "Function": Entry(Function, "params shape latent_shape signature"),  # `load` is given `apply`
    "Poisson": Entry(families.Poisson, ""),
    "Binomial": Entry(families.Binomial, "trials"),
    "NegativeBinomial": Entry(families.NegativeBinomial, "theta"),
    "Gaussian": Entry(families.Gaussian, "var"),
    "Gamma": Entry(families.Gamma, "shape"),
}
