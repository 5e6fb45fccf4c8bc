"""What an experiment needs from its surroundings: data, a cache of finished trials, progress."""

import hashlib
import inspect
import json
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import version
from operator import length_hint
from pathlib import Path
from typing import Any, TypeVar

import jax
from tqdm import tqdm

import jcomp

from .datasets import DataSource

T = TypeVar("T")
_PACKAGES = Path(jcomp.__file__).parent, Path(__file__).parent
_DEPENDENCIES = "jax", "jaxlib", "numpy", "scipy", "optax", "scikit-learn"
_PROGRESS_SECONDS = 10


@dataclass(frozen=True)
class Context:
    """Where an experiment runs. Nothing here changes its results, except the data found.

    Attributes:
        data: Where to look for the papers' data.
        store: A folder for finished trials, from which an interrupted run resumes.
        progress: Whether to show progress on the console.
    """

    data: DataSource = field(default_factory=DataSource)
    store: Path | None = None
    progress: bool = False

    def track(self, items: Iterable[T], label: str) -> Iterator[T]:
        """Iterate and report progress, in whole lines, since processes share the console."""
        total = length_hint(items) or None
        began = shown = time.perf_counter()
        for done, item in enumerate(items, 1):
            yield item
            if self.progress and (now := time.perf_counter()) - shown > _PROGRESS_SECONDS:
                print(tqdm.format_meter(done, total, now - began, 0, label), file=sys.stderr)
                shown = now

    def remember(self, name: str, inputs: Mapping[str, Any], compute: Callable[[], Any]) -> Any:
        """Return `compute()`, which must be JSON, from the store if it has run before.

        A result is reused only if `inputs` and the code are the same. The code is the source of
        jcomp and its experiments, the Python files in the caller's folder, and the versions of the
        numerical libraries. `inputs` must hold whatever else the result depends on.
        """
        if self.store is None:
            return compute()
        caller = Path(inspect.stack(0)[1].filename)
        sources = [*((folder, "**/*.py") for folder in _PACKAGES), (caller.parent, "*.py")]
        # A file that is edited during a run may or may not be the one loaded, so both states count.
        code = [(_first_digest(*source), _digest(*source)) for source in sources]
        libraries = [*map(version, _DEPENDENCIES), jax.config.values["jax_enable_x64"]]
        key = json.dumps([caller.name, code, libraries, inputs], sort_keys=True)
        path = self.store / f"{name}-{hashlib.sha256(key.encode()).hexdigest()[:16]}.json"
        try:
            return json.loads(path.read_text())
        except (FileNotFoundError, json.JSONDecodeError):  # not yet run, or cut off while written
            result = compute()
        self.store.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(result))
        return result


def _digest(folder: Path, pattern: str) -> str:
    """Hash the files' names within the folder and their contents, wherever it is installed."""
    files = sorted(filter(Path.is_file, folder.glob(pattern)))
    contents = [(path.relative_to(folder).as_posix(), path.read_bytes()) for path in files]
    return hashlib.sha256(repr(contents).encode()).hexdigest()


_first_digest = cache(_digest)
for _folder in _PACKAGES:
    _first_digest(_folder, "**/*.py")
