"""`jcomp apply`: a saved model, on samples whose features are first put in its order."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from .. import epca, glm, io, load, tca
from . import _epca, _glm, _particles, _tca
from ._commands import Apply, flag
from ._counts import check_counts
from ._covariates import for_model, read_covariates, with_coding
from ._data import Input, Values, as_images, check_dense_size, dense, open_data, read_size_factors
from ._messages import warn
from ._output import check_output
from ._posed import Posed
from ._result import Result, plural


def run(command: Apply) -> Result:
    """Describe the file by the saved model."""
    model, metadata = load(command.model), io.read_metadata(command.model)
    if isinstance(model, tca.Progress):
        method = "glm" if isinstance(model.model, glm.Model) else "tca"
        raise ValueError(
            f"{command.model} is a checkpoint: finish it with jcomp {method} --resume."
        )
    poses = getattr(model, "transforms", None)
    _check_flags(command, model, poses is not None)
    if getattr(model, "noise_spectrum", None) is not None:
        return _particles.apply(command, model)

    data = open_data(command)
    shape = (poses or (model.mean if isinstance(model, epca.Model) else model.average)).shape
    data, finding = _matched(data, shape, metadata, may_lack=poses is None)
    _warn_of_unused_mask(data, model)
    check_output(command, data, _glm.stacks_wanted(command, poses, data))
    if isinstance(model, epca.Model | glm.Model):
        sizes = read_size_factors(command, data)
        check_counts(data, model.family, model.mask)
    if isinstance(model, epca.Model):
        result = _epca.describe(command, model, data, sizes)
        result.summary["rank"] = int(np.count_nonzero(model.variances))
    elif isinstance(model, glm.Model):
        model = with_coding(model, metadata.get("covariates"))
        columns = read_covariates(command, data, model.coding)
        result = _glm.describe(command, model, data, sizes, columns, for_model(columns, model))
    else:
        check_dense_size(data, command)
        result = _tca.describe(command, Posed.by(model, data), data)
    result.findings.insert(0, f"Applied {command.model}, of {plural(model.rank, 'component')}.")
    result.findings.insert(1, finding)
    result.summary["model"] = str(command.model)
    return result


def _check_flags(command: Apply, model: Any, posed: bool) -> None:
    kind = {epca.Model: "an ePCA", glm.Model: "a glm" + " without poses" * (not posed)}
    counts, linear = isinstance(model, epca.Model | glm.Model), isinstance(model, glm.Model)
    for name, suits, needed in (
        ("aligned", posed, "a TCA model, or a glm with poses"),
        ("crop", posed, "a TCA model, or a glm with poses"),
        ("size_factors", counts, "an ePCA model or a glm"),
        ("covariates", linear, "a glm"),
    ):
        if getattr(command, name) and not suits:
            found = kind.get(type(model), "a TCA")
            raise ValueError(f"{flag(name)} needs {needed}, and {command.model} is {found}.")


def _matched(
    data: Input, shape: tuple[int, ...], metadata: dict[str, Any], *, may_lack: bool
) -> tuple[Input, str]:
    """Return the samples with the model's features, and how they were matched."""
    wanted, present = metadata.get("feature_names"), data.about.feature_names
    if wanted is None or present is None:
        if data.shape[1:] not in (shape, (np.prod(shape),)):
            raise ValueError(
                f"The model is for samples of shape {shape}, but these have {data.shape[1:]}. "
                "If the samples are columns, add --transpose."
            )
        return as_images(data, shape), "Features are matched by position."
    if len(wanted) != np.prod(shape):
        raise ValueError(f"The model names {len(wanted)} features, but has shape {shape}.")

    columns, exchanged = _columns(wanted, present, data.about.complement_names or ())
    absent, trials = columns < 0, data.about.trials or 0
    finding = f"{np.sum(~absent):,} of the file's {len(present):,} features are matched by name."
    if exchanged.any():
        finding += f" At {exchanged.sum():,} the file counts the other allele, and is recounted."
    if absent.any():
        lack = (
            f"The file lacks {absent.sum():,} of the model's {len(wanted):,} features, such as "
            f"{wanted[absent.argmax()]!r}"
        )
        if not may_lack or absent.mean() > 0.5:
            raise ValueError(
                f"{lack}; its own are named like {present[0]!r}. Use the same names, or if the "
                "samples are columns, add --transpose."
            )
        warn("missing_features", f"{lack}. They count as missing.")
    if tuple(wanted) == present:
        return as_images(data, shape), finding

    def reordered(batch: Values) -> Values:
        chosen = dense(batch.reshape(batch.shape[0], -1)[:, columns])
        chosen = np.where(exchanged, trials - chosen, chosen) if exchanged.any() else chosen
        return np.where(absent, np.nan, chosen) if absent.any() else chosen

    matched, labels = data.map(reordered, (len(wanted),)), data.about.feature_labels or present
    about = replace(
        matched.about,
        feature_names=tuple(wanted),
        mask=None if data.about.mask is None else data.about.mask.ravel()[columns] | absent,
        feature_labels=tuple(
            n if c < 0 else labels[c] for n, c in zip(wanted, columns, strict=True)
        ),
    )
    return as_images(replace(matched, about=about), shape), finding


def _columns(
    wanted: list[str], present: tuple[str, ...], complements: tuple[str, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """Return each wanted feature's column, or -1, and whether that counts its complement."""
    uses, asked = Counter(complements), set(wanted)
    direct = {name: column for column, name in enumerate(present)}
    others = {
        name: column
        for column, name in enumerate(complements)
        if uses[name] == 1 and name not in direct and present[column] not in asked
    }
    if complements:  # PLINK calls an allele that nobody in the file has "0"
        known = direct.keys() | others.keys()
        wanted = [name if name in known else f"{name.rpartition('_')[0]}_0" for name in wanted]
    columns = [direct.get(name, others.get(name, -1)) for name in wanted]
    return np.array(columns), np.array([name in others for name in wanted])


def _warn_of_unused_mask(data: Input, model: Any) -> None:
    """Warn of features that the file marks as bad, since only the model's own mask applies."""
    own = data.about.mask
    if own is None or (model.mask is not None and model.mask.shape != own.shape):
        return
    if count := np.sum(~own if model.mask is None else ~own & np.asarray(model.mask)):
        masked = plural(count, "pixel" if own.ndim > 1 else "feature")
        warn("unused_mask", f"The file masks {masked} that the model uses: fit with its mask.")
