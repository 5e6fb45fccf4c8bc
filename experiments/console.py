"""What a run says on the console."""

import shlex
import sys
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path

from .results import Claim, Result

PROGRAM = "jcomp-reproduce"
_WIDTH = 100


def summarize(name: str, result: Result, seconds: float) -> None:
    """Print one experiment's data and verdicts, and why any claim fails."""
    print(f"{name}\n  data: {result.data} ({seconds:.0f} s)")
    for claims, tally, verdict in (
        (result.paper_claims, "the paper's claims: {} of {} hold", "does not hold"),
        (result.questions, "further questions: {} of {} answered yes", "no"),
    ):
        failed = [claim for claim in claims if not claim.holds]
        if claims:
            print("  " + tally.format(len(claims) - len(failed), len(claims)))
        for claim in failed:
            _explain(claim, verdict)
        if departing := [claim for claim in claims if claim.holds and claim.needs_departure]:
            _say("only by a departure from the paper's protocol:", 4)
            for claim in departing:
                _say(claim.statement, 6)
    sys.stdout.flush()


def _explain(claim: Claim, verdict: str) -> None:
    _say(f"{verdict}: {claim.statement}", 4)
    for label, text in ("rule", claim.rule), ("found", claim.ours), ("why", claim.why):
        if text:
            _say(f"{label}: {text}", 6)


def _say(text: str, indent: int) -> None:
    first = " " * indent
    print(textwrap.fill(text, _WIDTH, initial_indent=first, subsequent_indent=first + "  "))


def name_stand_ins(results: Mapping[str, Result], argv: Sequence[str] | None) -> None:
    """Print which data was a stand-in, and the command that repeats the run on the papers'."""
    stand_ins = {name: result.data.name for name, result in results.items() if result.data.stand_in}
    if not stand_ins:
        print("No stand-in data was used.")
        return
    print("These ran on stand-in data, so their values are not comparable with the papers':")
    for name, data in stand_ins.items():
        print(f"  {name}: {data}")
    if "--download" not in (words := _as_typed(argv)):
        print(f"To fetch the papers' data and run on it:\n  {shlex.join([*words, '--download'])}")


def _as_typed(argv: Sequence[str] | None) -> list[str]:
    """Return this run's command, with the program's path: `make` runs one that is not on PATH."""
    if argv is not None:
        return [PROGRAM, *argv]
    installed = Path(sys.argv[0]).name == PROGRAM
    return sys.argv if installed else sys.orig_argv
