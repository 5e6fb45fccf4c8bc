"""The shape of the project: imports, and the code in the manual."""

import ast
import importlib.util
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
FLOORS = [
    {"linalg", "_base"},
    {"_data", "transforms", "families"},
    {"_em", "_poses", "_counts"},
    {"_registration"},
    {"epca", "tca", "glm"},
    {"_unconstrained", "io", "plot", "sklearn", "anndata"},
    {"cli"},
]
FLOOR = {room: floor for floor, rooms in enumerate(FLOORS) for room in rooms}
MAY_ASK_IF_TRACED = {
    "jcomp/_base/*": "holds the question, the checks of arguments, and the loops and branches",
    "jcomp/_data/*": "loads samples, on the host if they are concrete",
    "jcomp/_em/run.py": "runs the EM loop in Python or in JAX",
    "jcomp/_counts/loading.py": "checks the counts and the rank, and reads the key",
    "jcomp/epca/loading.py": "sizes the steerable basis by the mask, and refuses an empty one",
    "jcomp/glm/loading.py": "checks the counts and the sizes",
    "jcomp/glm/covariates.py": "turns labels into numbers",
    "jcomp/transforms/loading.py": "checks a set's parameters, and sizes its table by them",
    "jcomp/tca/data.py": "loads and checks the images",
    "jcomp/tca/problem.py": "checks the arguments against the images",
}
PAGES = ["README.md", *(f"docs/{path.name}" for path in sorted(ROOT.glob("docs/*.md")))]
TUTORIALS = sorted(path.stem for path in ROOT.glob("docs/tutorials/*.md"))


def blocks_of(page):
    return re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text("utf-8"), re.M | re.S)


def run_page(page):
    """A page's blocks share their names, and state their claims as assertions."""
    names = {"__name__": __name__}
    for index, block in enumerate(blocks_of(page), 1):
        exec(compile(block, f"{page}, block {index}", "exec"), names)


def imported(path):
    """Yield the parts after `jcomp` of every name that a file imports from jcomp."""
    package = ".".join(path.relative_to(ROOT).parent.parts)
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            source = ""
            if isinstance(node, ast.ImportFrom):
                source = importlib.util.resolve_name(
                    "." * node.level + (node.module or ""), package
                )
            for alias in node.names:
                top, *rest = f"{source}.{alias.name}".strip(".").split(".")
                if top == "jcomp" and rest:
                    yield rest


def test_each_room_imports_only_from_the_floors_below():
    for path in (ROOT / "jcomp").rglob("*.py"):
        own = path.relative_to(ROOT / "jcomp").parts[0].removesuffix(".py")
        if own not in ("__init__", "cli"):
            for room, *_ in imported(path):
                assert room == own or FLOOR[room] < max(FLOOR[own], 1), f"{path} imports {room}"


def asks_if_traced(path):
    """Tell whether a file imports or uses any of the names by which one can ask."""
    nodes = ast.walk(ast.parse(path.read_text("utf-8")))
    names = {getattr(node, field, None) for node in nodes for field in ("id", "attr", "name")}
    return bool(names & {"is_traced", "under_jit", "Tracer", "is_concrete"})


def test_only_loading_checks_and_the_loop_ask_whether_a_value_is_traced():
    """The numerical code is then the same with and without jit, vmap and grad."""
    allowed = {path for pattern in MAY_ASK_IF_TRACED for path in ROOT.glob(pattern)}
    asking = set(filter(asks_if_traced, (ROOT / "jcomp").rglob("*.py")))
    assert ROOT / "jcomp/_em/run.py" in asking
    assert sorted(path.relative_to(ROOT).as_posix() for path in asking - allowed) == []


@pytest.mark.parametrize("folder", ["jcomp/cli", "experiments", "examples", "benchmarks"])
def test_the_top_floor_needs_only_public_names(folder):
    for path in (ROOT / folder).rglob("*.py"):
        for name, *rest in imported(path):
            if (name, folder) != ("cli", "jcomp/cli"):
                assert name in importlib.import_module("jcomp").__all__, path
                assert not rest or rest[0] in importlib.import_module(f"jcomp.{name}").__all__, path


@pytest.mark.slow
def test_a_type_checker_knows_what_the_fits_return(tmp_path):
    (script := tmp_path / "script.py").write_text("""
from typing import assert_type
from jcomp import epca, families, tca, transforms
poses, data = transforms.shifts((2,), 1), [[0.0, 1.0]]
assert_type(tca.fit(data, poses, 1, steps=5), tuple[tca.Model, tca.Info])
mixture = assert_type(tca.fit(data, poses, 1, clusters=2)[0], tca.Mixture)
assert_type(tca.m_step(mixture, tca.e_step(mixture, data)), tca.Mixture)
assert_type(epca.fit(data, families.Poisson()), tuple[epca.Model, epca.Info])
tca.fit(data, poses, 1, steps="many")  # type: ignore[call-overload]
""")
    checked = subprocess.run([sys.executable, "-m", "mypy", script], cwd=ROOT, check=False)
    assert checked.returncode == 0


def test_the_estimators_load_the_jax_stack_alone_and_change_no_setting():
    script = """
import sys, warnings, jax, scipy.sparse, jaxtyping, jax.experimental.sparse
before = dict(jax.config.values), list(warnings.filters)
from jcomp import epca, families, tca, transforms
assert before == (dict(jax.config.values), list(warnings.filters))
assert not {"pandas", "matplotlib", "sklearn", "h5py", "skimage"} & set(sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


@pytest.mark.parametrize(
    "page",
    [PAGES[0], *(pytest.param(p, marks=pytest.mark.slow) for p in PAGES[1:] if blocks_of(p))],
)
def test_the_code_in_the_manual_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_page(page)


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.heavy
@pytest.mark.realdata
@pytest.mark.parametrize("name", TUTORIALS)
def test_a_tutorial_goes_from_its_file_to_its_picture(name, data_dir, tmp_path, monkeypatch):
    for file in data_dir.resolve().glob("*/*"):
        (tmp_path / file.name).symlink_to(file)
    monkeypatch.chdir(tmp_path)
    run_page(f"docs/tutorials/{name}.md")
    assert (tmp_path / f"{name}.png").exists()
