"""Pipelines that people exported from CDAP."""

import csv
import json
import re
from pathlib import Path

import pytest
from click.testing import CliRunner

from pipeline_api.hosting.signature import signature_of
from pipeline_exec import run_pipeline
from pipeline_exec.cli import main
from pipeline_exec.formats.cdap import translate
from pipeline_exec.planning.registry import Registry

DIFFERENCES = Path(__file__).parents[2] / "docs/differences.md"
LINES = ["iata,name", '00M,"Thigpen, MS"']


@pytest.fixture(scope="module")
def lacking(corpus):
    """For each export, the stages whose plugins Headrace does not have."""
    ours = {(e.cls.name, type_) for e in Registry().runnable() for type_ in signature_of(e.cls).types}
    specs = {path: translate(json.loads(path.read_bytes()), "") for path in sorted(corpus.glob("cdap/*.json"))}
    return {
        path: [stage for stage in (*spec.stages, *spec.post_actions) if (stage.plugin, stage.type) not in ours]
        for path, spec in specs.items()
    }


def test_each_export_is_valid_or_names_every_plugin_that_it_lacks(lacking):
    for path, stages in lacking.items():
        result = CliRunner().invoke(main, ["validate", str(path)], catch_exceptions=False)
        assert result.exit_code == (2 if stages else 0), result.output
        for stage in stages:
            assert re.search(rf"{re.escape(stage.name)}: there is no .*{stage.plugin}", result.output), path.name
        assert "raised" not in result.output


def test_the_docs_give_the_count(lacking):
    complete = sum(not stages for stages in lacking.values())
    assert f"Of {len(lacking)} public exports, {complete} need only the standard plugins" in DIFFERENCES.read_text()


def test_those_that_lack_nothing_run_with_only_their_paths_changed(lacking, spark, tmp_path):
    (tmp_path / "input.csv").write_text("\n".join(LINES))
    for path in (path for path, stages in lacking.items() if not stages):
        export, output = json.loads(path.read_bytes()), tmp_path / path.stem
        plugins = {stage["plugin"]["type"]: stage["plugin"]["properties"] for stage in export["config"]["stages"]}
        if any("connectionString" in properties for properties in plugins.values()):
            continue  # The database tests run these, on a server of their own.
        plugins["batchsource"]["path"], plugins["batchsink"]["path"] = str(tmp_path / "input.csv"), str(output)
        report = run_pipeline(export)
        assert report.status == "COMPLETED", report.failure
        written = [line for part in sorted(output.glob("*/part-*")) for line in part.read_text().splitlines()]
        if plugins["batchsink"]["format"] == "json":
            assert [json.loads(line)["body"] for line in written] == LINES
        else:
            assert [body for (body,) in csv.reader(written)] == LINES
