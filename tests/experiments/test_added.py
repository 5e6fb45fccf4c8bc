"""Experiments of a user's own, whose configs and results are unlike the papers'."""

from __future__ import annotations  # as a user's file may have

import json
import math
import re
from dataclasses import asdict, dataclass, make_dataclass
from pathlib import Path
from typing import Literal

import jax.numpy as jnp
import numpy as np
import pytest

from jcomp_experiments import cli
from jcomp_experiments.config import Config, ConfigError, Count, Seed, override
from jcomp_experiments.datasets import Provenance
from jcomp_experiments.report import as_toml
from jcomp_experiments.results import Claim, Result, Spread

DATA = Provenance("made up", "Nothing.")


@dataclass(frozen=True)
class Seedless(Config):
    file: Path = Path("a.npy")
    method: Literal["fast", "paper"] = "fast"
    rank: Count | None = None
    clusters: int | Literal["auto"] = "auto"
    window: tuple[int, float] = (1, math.inf)
    crop: bool = False


@dataclass(frozen=True)
class Seeded(Config):
    seed: Seed = 0


def bare(config, context):
    return Result("Mine", config, DATA)


def run(tmp_path, arguments, **added):
    assert cli.main([*arguments, "--out", str(tmp_path)], added) == 0
    return {name: json.loads((tmp_path / name / "metrics.json").read_text()) for name in added}


def test_added_experiments_take_options_a_file_and_a_seed_if_they_have_one(tmp_path):
    (tmp_path / "mine.toml").write_text('[one]\nfile = "b.npy"\nrank = 2\nclusters = 3\n')
    options = ["--config", str(tmp_path / "mine.toml"), "--one.rank", "4", "--one.crop"]
    records = run(
        tmp_path,
        ["one", "two", "three", "--seed", "7", *options],
        one=cli.Experiment(bare, Seedless()),
        two=cli.Experiment(bare, Seeded()),
        three=cli.Experiment(bare),
    )
    changed = {"file": "b.npy", "rank": 4, "clusters": 3, "crop": True}
    assert records["one"]["config"] == changed | {"method": "fast", "window": [1, None]}
    assert (records["two"]["config"], records["three"]["config"]) == ({"seed": 7}, {})
    page = (tmp_path / "index.html").read_text("utf-8")
    assert page.count("Seed:") == 1
    assert "<h3>" not in page


def test_metrics_of_any_ordinary_kind_are_written_as_strict_json(tmp_path):
    def measured(config, context):
        metrics = {np.int64(3): jnp.arange(2), "lost": Spread([np.nan]), "inner": Seeded()}
        return Result("Mine", config, DATA, metrics, [Claim("So.", "", "", "", jnp.array(True))])

    record = run(tmp_path, ["mine"], mine=cli.Experiment(measured))["mine"]
    lost = {"mean": None, "std": None, "trials": 1, "values": [None]}
    assert record["metrics"] == {"3": [0, 1], "lost": lost, "inner": {"seed": 0}}
    assert record["claims"][0]["holds"] is True


def test_every_trial_is_kept_and_a_users_metrics_are_on_the_page(tmp_path):
    metrics = {
        "error": {"<mine>": Spread([1.25, 2.0, 8.75])},
        "pair": jnp.array([3, 4]),
        "map": np.ones((7, 9)),
        "note": None,
        "rows": [{"size": 5}],
    }
    mine = cli.Experiment(lambda config, _: Result("Mine", config, DATA, metrics))
    error = run(tmp_path, ["mine"], mine=mine)["mine"]["metrics"]["error"]["<mine>"]
    assert (error["values"], error["mean"]) == ([1.25, 2, 8.75], 4)
    page = (tmp_path / "index.html").read_text("utf-8")
    assert re.findall("<tr><td>(.*)</td><td>(.*)</td><td>(.*)</td></tr>", page) == [
        ("error.&lt;mine&gt;", "4 ± 4.131", "1.25, 2, 8.75"),
        ("pair[0]", "3", ""),
        ("pair[1]", "4", ""),
        ("map", "7 × 9 values, in metrics.json", ""),
        ("note", "None", ""),
        ("rows.0.size", "5", ""),
    ]


def test_the_config_that_the_report_shows_reads_back(tmp_path):
    config = Seedless(file=Path("é b.npy"), crop=True)
    (path := tmp_path / "shown.toml").write_text("\n".join(as_toml("a", asdict(config))), "utf-8")
    assert cli.read_settings(path, {"a": cli.Experiment(bare, Seedless())}).a == config


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"file": 3}, "file must be a path"),
        ({"rank": 0}, "rank must be at least 1"),
        ({"clusters": "many"}, "clusters must be a whole number, or one of 'auto', not 'many'"),
        ({"window": [1]}, "window must be a list of 2 values"),
        ({"crop": 1}, "crop must be true or false"),
    ],
)
def test_a_bad_setting_is_named(table, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        override(Seedless(), table)


def test_a_config_that_cannot_work_is_refused_with_what_to_do():
    class Undecorated(Config):
        rank: int = 1

    for config in Undecorated(), Seeded, make_dataclass("Plain", [])():
        with pytest.raises(TypeError, match="instance of a subclass of Config, decorated"):
            cli.Experiment(bare, config)
    with pytest.raises(TypeError, match="sizes is a list.*Use int"):
        make_dataclass("Listed", [("sizes", list[int])], bases=(Config,), frozen=True)([1])


@pytest.mark.parametrize("name", ["faces", "trials", "check", "two words", "class"])
def test_a_name_that_cannot_work_is_refused(name):
    with pytest.raises(ValueError, match="cannot be called"):
        cli.parse([], {name: cli.Experiment(bare)})
