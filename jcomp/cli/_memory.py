"""The memory that the job may use. Beyond it the system kills a process without a word."""

import math
import os
from contextlib import suppress
from pathlib import Path

from .. import Advice
from ._commands import Command, Tca

GROUPS, CONTROLS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_LIMITS = {"": "memory.max", "memory": "memory.limit_in_bytes"}  # by controller: version 2, and 1


def job_memory() -> float:
    """Return the machine's memory in bytes, or less where a scheduler or a container says so."""
    limits = [math.inf]
    with suppress(AttributeError, ValueError, OSError):  # Windows tells neither
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
        for line in GROUPS.read_text().splitlines():
            _, controller, path = line.split(":", 2)
            group = Path(path.lstrip("/"))
            for folder in (group, *group.parents) if controller in _LIMITS else ():
                with suppress(ValueError, OSError):  # it is "max", or absent
                    file = CONTROLS / controller / folder / _LIMITS[controller]
                    limits.append(int(file.read_text()))
    return min(limits)


def ways_to_save_memory(command: Command) -> list[str]:
    """Return the remedies of an `Advice`."""
    streamed = command.reading.batch_size is not None
    return [
        "lower {batch_size}" if streamed else "stream the file with {batch_size}",
        "lower {rank}, {shifts} or {rotations}" if isinstance(command, Tca) else "lower {rank}",
        "give the job more memory",
    ]


def check_memory(command: Command, samples: int, working: int) -> None:
    """Refuse a fit whose samples and working arrays, in bytes, cannot both be held."""
    if samples + working <= (limit := job_memory()):
        return
    ways = ways_to_save_memory(command)
    cause = (
        f"The fit needs at least {(samples + working) / 2**30:,.1f} GiB of memory, and this job "
        f"has {limit / 2**30:,.1f} GiB."
    )
    raise ValueError(Advice(cause, *ways[working > limit :]))  # a stream would not help then
