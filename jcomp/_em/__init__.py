"""Expectation maximization for any model: the loop, restarts, progress and resuming."""

from .results import OTHER_OPTIONS, Progress, Record, check_progress, translated, watcher
from .run import Algorithm, Schedule, run

__all__ = [
    "OTHER_OPTIONS",
    "Algorithm",
    "Progress",
    "Record",
    "Schedule",
    "check_progress",
    "run",
    "translated",
    "watcher",
]
