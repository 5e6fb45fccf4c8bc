"""Warnings and errors, with this command's flags in the place of the library's arguments."""

import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from .. import Advice
from ._commands import Command, flag
from ._memory import job_memory

_LISTED = 10
_CHOICES = {  # by argument: what stands for a choice of it, where that is more than its flag
    "stream": "stream it with --batch-size",
    "batch_size": "stream it with --batch-size",
    "transpose": "if the samples are columns, add --transpose",
    "angles": "--max-angle",
    "resume": "leave out --resume",
}


def worded(message: object, command: Command | None, names: Sequence[str] | None = None) -> str:
    """Name the command's flags in the place of arguments, and drop what no flag can do.

    Samples are called as in `scores.csv`: by their `names`, or else by their numbers from 1.
    """
    if command is None or not isinstance(message, Advice):
        return str(message)
    flags = vars(command) | vars(command.reading)
    sized, choices = flags.get("size_factors"), dict[str, str | None](_CHOICES)
    if message.code in ("overdispersed", "uneven_totals"):  # the command estimates theta itself
        tried = flags.get("family") == "negative-binomial"
        choices["family"] = None if tried else "--family negative-binomial"
        choices["size_factors"] = "--size-factors auto" if sized in (None, "none") else None
    else:
        choices["family"] = "use --family poisson"
        choices["size_factors"] = (
            "leave them out" if sized else "give --size-factors a file, or auto"
        )

    def spell(argument: str, choice: str) -> str | None:
        if argument == "samples":
            shown = [str(k + 1) if names is None else names[k] for k in message.samples[:_LISTED]]
            more = len(message.samples) - len(shown)
            return ", ".join(shown) + f" and {more:,} more" * (more > 0)
        if argument == "max_bytes" and job_memory() < command.reading.max_bytes:
            return "the job's memory"  # which is then the limit on a file
        if choice and argument in choices:
            return choices[argument]
        return flag(argument) if argument in flags else None

    return message.worded(spell)


def warn(code: str, text: str) -> None:
    """Issue a warning of the command's own. Its text is no template, and can quote any name."""
    warnings.warn(Advice(text.replace("{", "{{").replace("}", "}}"), code=code), stacklevel=2)


@contextmanager
def collected_warnings(command: Command) -> Iterator[list[Advice]]:
    """Collect jcomp's warnings for the results. If the block fails, print them: one may say why."""
    found: list[Advice] = []

    def collect(message: Any, *where: Any) -> None:
        if not isinstance(advice := next(iter(message.args), None), Advice):
            show(message, *where)
        elif advice not in found:
            found.append(advice)

    with warnings.catch_warnings(action="always", category=UserWarning):
        show, warnings.showwarning = warnings.showwarning, collect  # type: ignore[assignment]
        try:
            yield found
        except Exception:
            sys.stderr.writelines(f"Warning: {worded(each, command)}\n" for each in found)
            raise
