import csv
import json
import subprocess
import sys

import click
from click.testing import CliRunner

from berth.cli import cli


def berth(*arguments, exits=0, both=False, typed=None):
    """Runs a command in this process, and gives its standard output, or its error."""
    result = CliRunner().invoke(cli, list(map(str, arguments)), typed, catch_exceptions=False)
    assert result.exit_code == exits, result.output
    return result.output if both else result.stdout or result.stderr


def parse(arguments):
    """Raises what `berth` would for a command line, and runs nothing."""
    command, context, arguments = cli, click.Context(cli), list(arguments)
    while isinstance(command, click.Group):
        _, command, arguments = command.resolve_command(context, arguments)
    command.make_context("berth", arguments, context)


def files(folder, **texts):
    """Writes each as NAME.csv, and gives the options that name them."""
    for name, text in texts.items():
        (folder / f"{name}.csv").write_text(text)
    return [f"--{name}={folder / name}.csv" for name in texts]


def rows(out):
    with (out / "decisions.csv").open() as file:
        return [tuple(row)[:4] for row in csv.reader(file)][1:]


def checked(shared, machines, vms, out, *options):
    """The verdict of the independent checker that comes with the sample data."""
    command = [sys.executable, shared / "tools" / "check_decisions.py", machines, vms]
    done = subprocess.run(
        [*command, out / "decisions.csv", *options], capture_output=True, text=True
    )
    report = json.loads(done.stdout)
    assert report["violations"] == 0, report
    return report
