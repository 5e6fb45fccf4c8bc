"""The command goes by a message's code and arguments, and never by its words."""

import warnings

import numpy as np
import pytest

from jcomp import Advice
from jcomp.cli._commands import parse
from jcomp.cli._messages import collected_warnings, warn, worded
from tests.cli.samples import COUNTS, TABLE, saved


@pytest.mark.parametrize(
    ("flags", "code", "remedy", "expected"),
    [
        ("epca", "overdispersed", "try {family:x}", "X. Try --family negative-binomial."),
        ("epca --family negative-binomial", "overdispersed", "try {family:x}", "X."),
        ("epca", "overdispersed", "try {size_factors:x}", "X. Try --size-factors auto."),
        ("epca --size-factors auto", "overdispersed", "try {size_factors:x}", "X."),
        ("glm --family binomial", None, "{family:x}", "X. Use --family poisson."),
        ("glm --size-factors auto", None, "{size_factors:x}", "X. Leave them out."),
        ("apply m", None, "{size_factors:x}", "X. Give --size-factors a file, or auto."),
        ("tca", None, "{batch_size:x}", "X. Stream it with --batch-size."),
        ("tca", None, "lower {batch_size}", "X. Lower --batch-size."),
        ("tca", "angles_at_edge", "widen {angles:x}", "X. Widen --max-angle."),
        ("tca", "sensor_pattern", "pass {background:x}", "X. Pass --background."),
        ("tca", "not_converged", "loosen {tol}", "X."),
    ],
)
def test_a_remedy_becomes_flags_whatever_its_words(flags, code, remedy, expected):
    command = parse([*flags.split(), "a.npy", "--out", "out"])
    assert worded(Advice("X.", remedy, code=code), command) == expected


def test_braces_in_the_command_s_own_warning_are_text():
    command = parse(["tca", "a.npy", "--out", "out"])
    with collected_warnings(command) as found:
        warn("stale_files", "{rank} {")
    assert worded(found[0], command) == "{rank} {"


def test_the_summary_has_a_code_for_each_warning(command, tmp_path):
    depths = np.geomspace(1, 9, len(COUNTS)).round()[:, None]
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "aligned.npy").touch()
    file = saved(tmp_path, COUNTS * depths)
    summary = command("epca", file, "--rank", 2, out=tmp_path / "out").summary
    found = dict(zip(summary["warning_codes"], summary["warnings"], strict=True))
    assert found.keys() == {"overdispersed", "uneven_totals", "stale_files"}
    assert "aligned.npy" in found["stale_files"]


def test_a_reader_s_warning_is_told_once(command, tmp_path):
    TABLE.rename(columns={"gene9": "__no_feature"}).to_csv(tmp_path / "a.csv")
    with warnings.catch_warnings(record=True, action="always") as issued:
        summary = command("epca", tmp_path / "a.csv", "--rank", 2).summary
    assert summary["warning_codes"] == ["input_file"]
    assert not [each for each in issued if "__no_feature" in str(each.message)]
