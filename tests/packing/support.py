import json

from click.testing import CliRunner

from berth.cli import cli


def files(folder, machines, vms):
    (folder / "machines.csv").write_text(machines)
    (folder / "vms.csv").write_text(vms)
    return "--machines", folder / "machines.csv", "--vms", folder / "vms.csv"


def berth(*arguments, exit_code=0):
    result = CliRunner().invoke(cli, list(map(str, arguments)))
    assert result.exit_code == exit_code, (result.output, result.exception)
    return result


def berth_json(*arguments):
    return json.loads(berth(*arguments, "--json").stdout)
