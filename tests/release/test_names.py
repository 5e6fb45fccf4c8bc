"""A program that uses the names in the released manual keeps working."""

import ast
import dataclasses
import inspect
import pkgutil
import re
from pathlib import Path

import pytest

from jcomp import epca, tca

TEXT = Path(__file__).with_name("names.txt").read_text("utf-8").replace("\n    ", " ")
RELEASED = re.findall(r"^([\w.]+)([(:].*)", TEXT, re.MULTILINE)


def resolve(name):
    return pkgutil.resolve_name(name if name.startswith("jcomp_") else f"jcomp.{name}")


def attributes(value):
    """Those of a module or a class, with its fields and whatever an estimator sets."""
    found = set(dir(value))
    for base in getattr(value, "__mro__", ()):
        found |= set(inspect.get_annotations(base))
    if inspect.isclass(value) and hasattr(value, "fit"):
        nodes = ast.walk(ast.parse(inspect.getsource(value)))
        found |= {
            n.attr for n in nodes if isinstance(n, ast.Attribute) and type(n.ctx) is ast.Store
        }
    return found


def check_calls(function, released):
    """Make the shortest and the longest call that were allowed, by name and by position."""
    now = inspect.signature(function)
    now = now.replace(parameters=[p for p in now.parameters.values() if p.name != "self"])
    words = re.findall(r"[\w*=]+", released)
    named = [word for word in words if not word.startswith("*")]
    now.bind(**{word: None for word in named if not word.endswith("=")})
    now.bind(**{word.rstrip("="): None for word in named})
    leading = re.findall(r"\w+", released.partition("*")[0])
    assert now.bind_partial(*leading).arguments == {name: name for name in leading}
    starred = {word for word in words if re.match(r"\*+\w", word)}
    assert starred <= {str(p.replace(annotation=p.empty)) for p in now.parameters.values()}


def broken():
    """Return what is wrong with each name."""
    found = {}
    for name, released in RELEASED:
        try:
            if released.startswith("("):
                check_calls(resolve(name), released)
            else:
                assert not set(released[1:].split()) - attributes(resolve(name))
        except (AssertionError, AttributeError, TypeError) as error:
            found[name] = str(error)
    return found


def test_every_name_and_parameter_is_still_there():
    assert len(RELEASED) > 140
    assert broken() == {}


def test_a_renamed_field_is_noticed(monkeypatch):
    fields = [f.name.replace("factors", "scores") for f in dataclasses.fields(tca.Match)]
    monkeypatch.setattr(tca, "Match", dataclasses.make_dataclass("Match", fields))
    assert "tca.Match" in broken()


@pytest.mark.parametrize(
    ("changed", "breaks"),
    [
        (lambda eigenvalues, gamma, shrinker=1, more=2: None, False),
        (lambda eigenvalues, gamma=0, shrinker=2: None, False),
        (lambda eigenvalues, ratio, shrinker=1: None, True),
        (lambda gamma, eigenvalues, shrinker=1: None, True),
        (lambda eigenvalues, gamma, shrinker: None, True),
        (lambda eigenvalues, gamma, *, shrinker=1: None, True),
        (lambda eigenvalues, gamma, shrinker=1, *, more: None, True),
        (None, True),
    ],
)
def test_a_signature_may_grow_but_not_change(monkeypatch, changed, breaks):
    monkeypatch.setattr(epca, "shrink_eigenvalues", changed)
    assert ("epca.shrink_eigenvalues" in broken()) == breaks
