"""The command from end to end, and the page that it writes."""

import json
import re
import sys
from html.parser import HTMLParser
from pathlib import Path

import pytest
from matplotlib.figure import Figure

from jcomp_experiments import cli, console
from jcomp_experiments.datasets import Provenance
from jcomp_experiments.report import write_report
from jcomp_experiments.results import Claim, Picture, Result, write
from jcomp_experiments.xfel import XfelConfig

QUICK = Path(__file__).parents[2] / "configs" / "quick.toml"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def metrics(folder):
    return json.loads((folder / "metrics.json").read_text(), parse_constant=pytest.fail)


def run(name, out, *options):
    assert cli.main([name, "--config", str(QUICK), "--out", str(out), *options]) == 0
    return metrics(out / name)


@pytest.mark.slow
@pytest.mark.parametrize("name", cli.EXPERIMENTS)
def test_a_quick_run_reports_everything(name, no_data, tmp_path, capsys):
    first, page = run(name, tmp_path / "first"), Page(tmp_path / "first" / "index.html")
    claims = first["claims"] + first["timings"]["claims"]
    assert all(claim["statement"] in page.text and claim["ours"] in page.text for claim in claims)
    verdicts = [claim["holds"] for claim in claims if not claim["further"]]
    assert page.text.count("✓ holds") == sum(verdicts)
    assert page.text.count("✗ does not hold") == len(verdicts) - sum(verdicts)
    assert all(claim["statement"].endswith("?") == claim["further"] for claim in claims)
    assert page.tags.count("img") == len(list((tmp_path / "first" / name).glob("*.png"))) >= 5
    assert all(link.startswith(("data:", "#")) for link in page.links)
    assert first.keys() >= {"data", "config", "metrics", "claims", "timings"}
    stand_in = name != "pyramid"
    assert first["data"]["stand_in"] == stand_in
    said = capsys.readouterr().out
    assert ("(stand-in)" in page.text) == ("(stand-in)" in said) == stand_in
    assert said.endswith(" --download\n" if stand_in else "No stand-in data was used.\n")


@pytest.mark.slow
@pytest.mark.parametrize("name", cli.EXPERIMENTS)
@pytest.mark.long
def test_a_run_repeats(name, no_data, tmp_path, monkeypatch):
    # Drawing is most of a quick run's time, and the metrics do not depend on it.
    monkeypatch.setattr("jcomp.plot.images", lambda *args, **options: None)
    monkeypatch.setattr(Figure, "savefig", lambda self, path, dpi: path.touch())
    first, again = (run(name, tmp_path / out, "--faces.restarts", "2") for out in "ab")
    del first["timings"], again["timings"]
    assert again == first


@pytest.mark.slow
def test_several_experiments_run_in_other_processes_and_keep_their_order(no_data, tmp_path, capsys):
    options = ["--config", str(QUICK), "--out", str(tmp_path)]
    assert cli.main(["faces", "pyramid", *options]) == 0
    assert [link for link in Page(tmp_path / "index.html").links if link[0] == "#"] == [
        "#faces",
        "#pyramid",
    ]
    assert metrics(tmp_path / "faces")["config"]["train"] == 20
    assert cli.main(["faces", "xfel", "--data", str(tmp_path / "absent"), *options]) == 2
    assert "absent, which is not a folder" in capsys.readouterr().err


def result_of(claims, data):
    return Result("Title", XfelConfig(), data, claims=claims)


def test_the_papers_claims_stand_apart_and_a_failure_is_explained(tmp_path, capsys):
    claims = [
        Claim("Asked?", "", "7", "it is 8", holds=False, further=True, why="One short."),
        Claim("Held.", "1", "1", "it is 1", holds=True, why="Never shown."),
        Claim("Helped.", "2", "2", "it is 2", True).beside(
            Claim("Helped.", "2", "5", "it is 2", False), "Two starts. With one"
        ),
        Claim("Failed.", "3", "4", "it is 3", holds=False, why="One over."),
    ]
    result = result_of(claims, Provenance("data", "A file."))
    write(result, tmp_path / "one")
    text = Page(write_report({"one": result}, tmp_path)).text
    summary, papers, further = re.split("The paper's claims|Further questions", text)[1:]
    assert all(words in summary for words in ("2 of 3 hold", "1 only by a departure", "Failed."))
    assert all(words in papers for words in ("Held.", "Failed.", "One over."))
    assert "Two starts. With one, the rule is not met. 5." in papers
    assert "Asked?" not in summary + papers
    assert all(words in further for words in ("Asked?", "One short."))
    assert "Never shown." not in text + (tmp_path / "one" / "metrics.json").read_text()

    console.summarize("one", result, 1.0)
    assert capsys.readouterr().out.splitlines()[2:] == [
        "  the paper's claims: 2 of 3 hold",
        "    does not hold: Failed.",
        "      rule: it is 3",
        "      found: 4",
        "      why: One over.",
        "    only by a departure from the paper's protocol:",
        "      Helped.",
        "  further questions: 0 of 1 answered yes",
        "    no: Asked?",
        "      rule: it is 8",
        "      found: 7",
        "      why: One short.",
    ]


@pytest.mark.parametrize(
    ("typed", "last"),
    [
        ([".venv/bin/jcomp-reproduce", "--out", "a b"], ".venv/bin/jcomp-reproduce --out 'a b'"),
        (["mine.py", "faces"], "python mine.py faces"),
    ],
)
def test_the_run_ends_with_its_stand_ins_and_the_command(typed, last, capsys, monkeypatch):
    monkeypatch.setattr(sys, "argv", typed)
    monkeypatch.setattr(sys, "orig_argv", ["python", *typed])
    results = {
        "real": result_of([], Provenance("a file", "")),
        "made": result_of([], Provenance("a simulation", "", stand_in=True)),
    }
    console.name_stand_ins(results, None)
    _, named, _, command = capsys.readouterr().out.splitlines()
    assert (named, command) == ("  made: a simulation", f"  {last} --download")


def test_a_users_file_name_stays_text(tmp_path):
    name = r"<b>$\oops$ & co.pdb"
    result = Result(
        title="Title",
        config=XfelConfig(structure=name),
        data=Provenance(name, "A file."),
        metrics={},
        claims=[Claim("A claim.", "1", "2", "1 < 2", holds=True)],
        pictures=[Picture("empty", "A caption.", Figure())],
        notes=[],
    )
    write(result, tmp_path / "xfel")
    page = Page(write_report({"xfel": result}, tmp_path))
    assert page.text.count(name) == 2
    assert name in result.pictures[0].figure.get_supxlabel()
