"""The `jcomp` command. Nothing numerical is imported until the arguments have been parsed."""

import importlib
import sys
from collections.abc import Sequence

from ._commands import parse
from ._failures import explained
from ._progress import showing
from ._signals import Terminated, terminable

__all__ = ["main"]


def main(args: Sequence[str] | None = None) -> int:
    """Run the command with these arguments, or the program's own, and return its exit status."""
    command = None
    try:
        command = parse(sys.argv[1:] if args is None else args)
        with terminable(), showing():
            from ._job import carry_out, use_compilation_cache

            if args is None:  # a program that calls this function keeps its own settings
                use_compilation_cache()
            module = importlib.import_module(f"._{type(command).__name__.lower()}", __name__)
            lines = carry_out(command, module.run)
    except KeyboardInterrupt as stop:
        terminated = isinstance(stop, Terminated)
        print(f"jcomp: {'stopped by SIGTERM' if terminated else 'interrupted'}", file=sys.stderr)
        return 143 if terminated else 130
    except Exception as error:
        if (line := explained(error, command)) is None:
            raise
        print(f"jcomp: {line}", file=sys.stderr)
        return 1
    encoding = sys.stdout.encoding or "utf-8"  # it may lack the letters of a name
    print("\n".join(lines).encode(encoding, "backslashreplace").decode(encoding))
    return 0
