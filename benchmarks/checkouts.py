"""One measurement of this checkout and of others, each in a fresh process."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path

import pandas as pd

HERE = Path(__file__).parents[1]


def side_by_side(
    measure: Callable[..., dict[str, float]],
    others: tuple[Path, ...],
    rounds: int = 1,
    arguments: tuple = (),
    settings: Mapping[str, str] | None = None,
) -> pd.DataFrame:
    """Return the medians of `measure(*arguments)`, with a column for each checkout.

    The checkouts take turns, so that a busy spell slows them alike. `settings` adds to the
    environment.
    """
    module = Path(measure.__code__.co_filename).stem
    script = (
        f"import json, sys, jcomp; sys.path.insert(0, {str(HERE)!r}); "
        f"from benchmarks.{module} import {measure.__name__} as measure; "
        f"print(json.dumps(measure(*{arguments!r})))"
    )
    rows = []
    for checkout in (HERE, *others) * rounds:
        environment = os.environ | dict(settings or {})
        folders = filter(None, [str(checkout), environment.get("PYTHONPATH")])
        environment["PYTHONPATH"] = os.pathsep.join(folders)
        text = subprocess.check_output([sys.executable, "-P", "-c", script], env=environment)
        rows.append({"checkout": checkout.name} | json.loads(text))
    return pd.DataFrame(rows).groupby("checkout", sort=False).median().T
