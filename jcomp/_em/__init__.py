"""Expectation maximization for any model: the loop, restarts, progress and resuming."""

from .acceleration import History
from .results import OTHER_OPTIONS, Progress, Record, check_progress, translated, watcher
from .run import Algorithm, Schedule, run, steps_of

__all__ = [
    "OTHER_OPTIONS",
    "Algorithm",
    "History",
    "Progress",
    "Record",
    "Schedule",
    "check_progress",
    "run",
    "steps_of",
    "translated",
    "watcher",
]
