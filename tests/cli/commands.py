import json

from click.testing import CliRunner

from wdsload.cli.main import main


def run(*arguments, status=0):
    """All that the command printed. An exception that would be a traceback is raised."""
    runner = CliRunner(env={"WDSLOAD_TRACEBACK": "1"})
    result = runner.invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def run_json(*arguments, status=0):
    return json.JSONDecoder().raw_decode(run(*arguments, "--json", status=status))[0]
