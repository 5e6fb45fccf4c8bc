"""Messages whose argument names a wrapper can replace."""

import string
from collections.abc import Callable, Sequence
from typing import Self

Spelling = Callable[[str, str], str | None]

_LISTED = 10


class Advice(str):
    """A message that says what went wrong, and what to do about it.

    Each of `info.warnings` is one, and so is `error.args[0]` of an error that names an argument.
    It is an ordinary string. A program that wraps jcomp, as the command does, can call `worded` to
    replace the arguments with its own options.

    Attributes:
        cause: What went wrong, as a template: `{mask}` stands for the argument of that name, and
            `{family:the negative binomial}` for one choice of it, given in words.
        remedies: What to do, as templates too.
        code: A warning's name, such as `"not_converged"`, which is stable across versions.
        samples: The indices of the samples that it is about. The cause names them as
            `{samples}`, so that a wrapper can spell them in its own way.

    Examples:
        >>> import jcomp
        >>> advice = jcomp.Advice("It is slow.", "lower {max_rank}", "loosen {tol}")
        >>> advice
        'It is slow. Lower max_rank, or loosen tol.'
        >>> advice.worded(lambda argument, choice: {"max_rank": "--max-rank"}.get(argument))
        'It is slow. Lower --max-rank.'
    """

    cause: str
    remedies: tuple[str, ...]
    code: str | None
    samples: tuple[int, ...]

    def __new__(
        cls, cause: str, *remedies: str, code: str | None = None, samples: Sequence[int] = ()
    ) -> Self:
        """Word the message for a caller in Python."""
        cause = cause.replace("{samples}", f"{{samples:{listed(samples)}}}")
        advice = super().__new__(cls, cls._worded(cause, remedies, cls._spell))
        advice.cause, advice.remedies, advice.code = cause, remedies, code
        advice.samples = tuple(samples)
        return advice

    def __getnewargs__(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.cause, *self.remedies

    def worded(self, spell: Spelling) -> str:
        """Return the message with `spell(argument, choice)` in the place of each argument.

        Where that is None, a remedy is left out, and the cause stays as it was.
        """
        return self._worded(self.cause, self.remedies, spell)

    @classmethod
    def _worded(cls, cause: str, remedies: tuple[str, ...], spell: Spelling) -> str:
        text = _filled(cause, spell) or _filled(cause, cls._spell) or ""
        ways = ", or ".join(filter(None, (_filled(remedy, spell) for remedy in remedies)))
        return cls._join(text, ways) if ways else text

    @staticmethod
    def _spell(argument: str, choice: str) -> str:
        return choice or argument

    @staticmethod
    def _join(cause: str, ways: str) -> str:
        return f"{cause} {ways[0].upper()}{ways[1:]}."


def literal(text: object) -> str:
    """Return text that a template can quote without its braces being taken for arguments."""
    return str(text).replace("{", "{{").replace("}", "}}")


def listed(places: Sequence) -> str:
    """Name the first few of some places."""
    more = f" and {len(places) - _LISTED:,} more" * (len(places) > _LISTED)
    return f"{', '.join(map(str, places[:_LISTED]))}{more}, counting from 0"


def _filled(template: str, spell: Spelling) -> str | None:
    parts = []
    for text, argument, choice, _ in string.Formatter().parse(template):
        if (name := "" if argument is None else spell(argument, choice or "")) is None:
            return None
        parts += [text, name]
    return "".join(parts)
