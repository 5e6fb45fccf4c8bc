"""One line for whatever stopped the command, with the cause and the way out."""

import errno
import re

from .. import Advice
from ._commands import Command
from ._memory import ways_to_save_memory
from ._messages import worded

_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_EXHAUSTED = re.compile("RESOURCE_EXHAUSTED|Out of memory")  # JAX has no class for it
_KERNEL = "YNNPACK operation failed"  # all that JAX's CPU kernels say when they cannot allocate
_SIZE = re.compile(r"[\d.]+ ?(bytes|[KMGTPE]iB)")
_EXPECTED = (ValueError, OSError, ImportError, FloatingPointError)


def explained(error: Exception, command: Command | None) -> str | None:
    """Return the line; or None for a fault in jcomp itself, which needs its traceback."""
    if command is not None and _is_out_of_memory(error):
        size = _SIZE.search(str(error))
        cause = f"Out of memory, on asking for {size[0]} more." if size else "Out of memory."
        if _KERNEL in str(error):
            cause = f"Most likely out of memory ({_KERNEL})."
        return worded(Advice(cause, *ways_to_save_memory(command)), command)
    if command is not None and isinstance(error, OSError) and error.errno in _FULL:
        stacks = [f"--{name}" for name in ("denoised", "aligned") if getattr(command, name, False)]
        return (
            f"Out of disk space in {command.out} ({error.strerror}). Free some, or choose another "
            f"--out{', or leave out ' + ' and '.join(stacks) if stacks else ''}."
        )
    if isinstance(error, _EXPECTED):
        return worded(error.args[0] if len(error.args) == 1 else error, command)
    return None


def _is_out_of_memory(error: Exception) -> bool:
    if isinstance(error, OSError):
        return error.errno == errno.ENOMEM
    if isinstance(error, RuntimeError):
        return _KERNEL in str(error) or _EXHAUSTED.search(str(error)) is not None
    return isinstance(error, MemoryError) or _EXHAUSTED.match(str(error)) is not None
