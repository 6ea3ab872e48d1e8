"""Calling the command line in this process."""

import json
from pathlib import Path

from click.testing import CliRunner

from pipeline_exec.cli import main


def headrace(*arguments, status=0, stdin=None):
    result = CliRunner().invoke(main, [str(argument) for argument in arguments], stdin, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def saved(document):
    Path("pipeline.json").write_text(json.dumps(document))
    return "pipeline.json"
