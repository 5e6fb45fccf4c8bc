"""The `jcomp-reproduce` command."""

import argparse
import dataclasses
import sys
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType
from typing import Annotated, Any, Literal

import tyro

from . import console
from .config import ConfigError, override
from .context import Context
from .datasets import DataError, DataSource
from .registry import EXPERIMENTS, Experiment, Name, Run, Settings, default_settings
from .report import write_report, write_sweep
from .results import Result
from .running import run_all, run_one
from .sweeps import Sweep

_NONE: Mapping[str, Experiment] = MappingProxyType({})


@dataclass(frozen=True)
class Command:
    """Reproduce the TCA paper and the ePCA slides, and report on each of their claims."""

    experiments: tyro.conf.Positional[tuple[Name, ...]] = ()
    """Which experiments to run. By default, all."""
    out: Path = Path("results")
    """The folder for index.html, the metrics and the figures."""
    data: Path | None = None
    """A folder with the papers' data. JCOMP_DATA and the download cache are tried next."""
    download: bool = False
    """Fetch the data that is not found. Nothing else touches the network."""
    config: Path | None = None
    """A TOML file of settings. Options on the command line take precedence."""
    seed: int | None = None
    """One seed for every experiment that has one, in place of its own."""
    sweep: Annotated[tuple[str, ...], tyro.conf.arg(metavar="FIELD VALUE [VALUE ...]")] = ()
    """Run a field's experiment at each value and plot the metrics, as in faces.rank 5 10 20."""
    settings: Annotated[Settings, tyro.conf.arg(name="")] = Settings()


def read_settings(path: Path, added: Mapping[str, Experiment] = _NONE) -> Settings:
    """Return the default settings, overridden by a TOML file."""
    defaults = default_settings(added)
    try:
        return override(defaults, tomllib.loads(path.read_text(encoding="utf-8")))
    except (OSError, ValueError) as error:
        raise ConfigError(f"{path}: {error}") from error


def parse(argv: Sequence[str] | None, added: Mapping[str, Experiment] = _NONE) -> Command:
    """Read the command line, on top of the file that `--config` names."""
    early = argparse.ArgumentParser(console.PROGRAM, add_help=False, allow_abbrev=False)
    early.add_argument("--config", type=Path)
    path = early.parse_known_args(argv)[0].config
    settings = read_settings(path, added) if path else default_settings(added)
    kind = _command_for(settings) if added else Command
    command = tyro.cli(kind, args=argv, default=kind(settings=settings), prog=console.PROGRAM)
    if command.seed is None:
        return command
    seeded = (name for name, config in vars(settings).items() if "seed" in vars(config))
    seeds = {name: {"seed": command.seed} for name in seeded}
    return dataclasses.replace(command, settings=override(command.settings, seeds))


def _command_for(settings: Settings) -> Any:
    """Return a `Command` that takes the names and the options of all these experiments."""
    names: Any = Literal.__getitem__(tuple(vars(settings)))
    fields: Any = [
        ("experiments", tyro.conf.Positional[tuple[names, ...]], ()),
        ("settings", Annotated[type(settings), tyro.conf.arg(name="")], settings),
    ]
    return dataclasses.make_dataclass(
        "Command", fields, bases=(Command,), frozen=True, namespace={"__doc__": Command.__doc__}
    )


def _reproduce(command: Command, runs: Mapping[str, Run], context: Context) -> dict[str, Result]:
    """Run the experiments. The report is rewritten as each one ends."""
    names = command.experiments or runs
    chosen = {name: Experiment(runs[name], getattr(command.settings, name)) for name in names}
    print(f"Running {', '.join(chosen)}.", flush=True)
    results: dict[str, Result] = {}
    for name, result, seconds in run_all(chosen, context, command.out):
        results[name] = result
        write_report({each: results[each] for each in chosen if each in results}, command.out)
        console.summarize(name, result, seconds)
    return results


def _sweep(command: Command, runs: Mapping[str, Run], context: Context) -> dict[str, Result]:
    """Run one experiment at each value, in one process, which reuses its compiled programs."""
    sweep = Sweep.of(command.sweep, command.settings)
    name, results = sweep.experiment, []
    if others := [other for other in command.experiments if other != name]:
        raise ConfigError(f"A sweep of {sweep.field} runs only {name}. Remove {', '.join(others)}.")
    for number, (value, config) in enumerate(zip(sweep.values, sweep.configs, strict=True), 1):
        folder = command.out / sweep.field / str(number)
        _, result, seconds = run_one(name, Experiment(runs[name], config), context, folder)
        results.append(result)
        write_report({name: result}, folder)
        write_sweep(sweep, results, command.out)
        console.summarize(f"{sweep.field} = {value}", result, seconds)
    return {name: result}


def main(argv: Sequence[str] | None = None, added: Mapping[str, Experiment] = _NONE) -> int:
    """Run the command, and return its exit status. `added` names experiments of one's own."""
    runs = EXPERIMENTS | {name: experiment.run for name, experiment in added.items()}
    try:
        command = parse(argv, added)
        command.out.mkdir(parents=True, exist_ok=True)
        source = DataSource(command.data, command.download)
        context = Context(source, store=command.out / "trials", progress=True)
        results = (_sweep if command.sweep else _reproduce)(command, runs, context)
    except (ConfigError, DataError, OSError) as error:
        print(f"jcomp-reproduce: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("Interrupted. The same command resumes from the finished trials.", file=sys.stderr)
        return 130
    print(f"\nReport: {command.out / 'index.html'}")
    console.name_stand_ins(results, argv)
    return 0
