"""What every command does: run the method, write the results and summarize them."""

import json
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
import numpy as np
import platformdirs

from .. import Advice, save
from ._commands import Command
from ._messages import collected_warnings, warn, worded
from ._output import FILES, check_folder, created, layout_of, staging
from ._progress import announce
from ._report import write_report
from ._result import Result, plural
from ._star import write_star
from ._writers import Stack, named, write_stack, write_table


def use_compilation_cache() -> None:
    """Turn on JAX's persistent cache, in the user's cache folder unless JAX has been given one."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        folder = platformdirs.user_cache_path("jcomp") / "programs"
        jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    # Where the folder is full or cannot be written, the run is only as slow as a first one.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")


def carry_out(command: Command, run: Callable[[Any], Result]) -> list[str]:
    """Run a command, and return what to print. Earlier results stay unless all of it succeeds."""
    check_folder(command)
    with created(command.out), collected_warnings(command) as issued:
        result = run(command)
        with result.checkpoints or nullcontext(), staging(command.out) as folder:
            announce("Writing")
            _write_arrays(folder, command, result)
            written = {"report.html", "summary.json", *(file.name for file in folder.iterdir())}
            summary = _summary(command, result, written, issued)
            (folder / "summary.json").write_text(json.dumps(summary, indent=2, default=str) + "\n")
            write_report(folder / "report.html", summary, result.sections)
    if result.checkpoints:
        result.checkpoints.discard()
    return [
        *summary["findings"],
        *(f"Warning: {text}" for text in summary["warnings"]),
        f"Wrote {', '.join(summary['files'])} in {command.out}",
    ]


def _write_arrays(folder: Path, command: Command, result: Result) -> None:
    about, n = result.data.about, result.data.shape[0]
    columns: dict[str, Any] = {"sample": named(about.sample_names, n)}
    if about.grid is not None:
        columns |= dict(zip(("row", "column"), np.unravel_index(range(n), about.grid), strict=True))
    _write_columns(folder / "scores.csv", columns | result.columns)
    for name, stack in result.stacks.items():
        suffix, options = layout_of(name, command, result.data)
        write_stack(folder / f"{name}{suffix}", stack, **options)
    if result.star:
        write_star(folder / "particles.star", result.star)
    if result.model is not None:
        names = {} if about.feature_names is None else {"feature_names": about.feature_names}
        save(folder / "model.npz", result.model, metadata=names)
        _write_components(folder, command, result)


def _write_components(folder: Path, command: Command, result: Result) -> None:
    """Write vectors as the columns of a table, and images as a stack."""
    about, vectors = result.data.about, np.array(list(result.components.values()), np.float32)
    if vectors.ndim > 2:
        stack = Stack(
            shape=vectors.shape,
            batches=lambda: iter([vectors]),
            sample_names=tuple(result.components),
            pixel_size=about.pixel_size,
        )
        write_stack(folder / f"components.{command.format or 'npy'}", stack)
        return
    names = about.feature_names if vectors.shape[1:] == result.data.shape[1:] else None
    columns: dict[str, Any] = {"feature": named(names, vectors.shape[1])}
    if names is not None and about.feature_labels != names:
        columns["label"] = about.feature_labels
    _write_columns(folder / "components.csv", columns | result.components)


def _write_columns(path: Path, columns: dict[str, Any]) -> None:
    write_table(path, list(columns), zip(*columns.values(), strict=True))


def _summary(
    command: Command, result: Result, written: set[str], issued: list[Advice]
) -> dict[str, Any]:
    n, *shape = result.data.shape
    size = f"{plural(n, 'sample')} of {' x '.join(f'{size:,}' for size in shape)} values"
    masked = 0 if result.mask is None else int(np.sum(~result.mask))
    size += f", {masked:,} of them masked." if masked else "."
    if result.checkpoints:
        result.checkpoints.warn_of_others()
    if stale := [name for name in FILES if name not in written and (command.out / name).exists()]:
        warn("stale_files", f"Left from an earlier run, and not from this one: {', '.join(stale)}.")
    return {
        "method": result.method,
        "version": version("jcomp"),
        "file": command.file.name or str(command.file),
        "samples": n,
        "shape": shape,
        "masked": masked,
        "findings": [size, *result.findings],
        "warnings": [worded(each, command, result.data.about.sample_names) for each in issued],
        "warning_codes": [each.code for each in issued],
        **result.summary,
        **({"components": list(result.components)} if result.components else {}),
        "files": [name for name in FILES if name in written],
        "flags": asdict(command),
    }
