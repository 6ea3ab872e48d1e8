import os

import pytest

from pipeline_api import HeadraceError
from pipeline_exec import InvalidPipeline, preview_pipeline
from tests import specimens
from tests.pipelines import counts, pipeline, stage
from tests.specimens import COLLECTED, Collect, Keep, Number, Numbers, Parity, SetArgument, Where

pytestmark = pytest.mark.usefixtures("spark")


def test_a_preview_samples_sources_tolerates_rejects_and_runs_no_sink_or_action(home, tmp_path):
    COLLECTED.clear()
    stages = [
        stage("set", SetArgument, key="count", value="1"),
        stage("numbers", Numbers, count="${count}", partitions=3),
        stage("keep", Keep, rejectBelow=2),
        stage("parity", Parity),
        stage("where", Where, condition="n > 3"),
        stage("file", "batchsink/File", path=str(tmp_path / "out"), format="json"),
        stage("odd", Collect),
    ]
    document = pipeline(stages, "set > numbers > keep > parity:even > where > file", "parity:odd > odd")
    preview = preview_pipeline(document, plugins=[specimens], arguments={"count": 21}, sample=9, keep=3)
    assert preview.rows("parity", "even") == [{"n": 2}, {"n": 4}, {"n": 6}]
    assert preview.rows("where") == preview.rows("file") == [{"n": 4}, {"n": 6}, {"n": 8}]
    assert counts(preview.report)["keep"] == (9, 7, 2)
    assert [reject.message for reject in preview.report.stages["keep"].rejects] == ["0 is too small", "1 is too small"]
    assert not [*COLLECTED, *os.listdir(tmp_path), *home.glob("runs/*")]


def test_rows_stand_in_for_a_source_whose_macros_have_no_value():
    stages = [
        stage("in", "batchsource/File", path="${input}", format="csv", skipHeader=True),
        stage("keep", Keep),
        stage("out", "batchsink/File", path="${output}", format="parquet"),
    ]
    preview = preview_pipeline(pipeline(stages), plugins=[specimens], inputs={"in": [{"n": 1}, Number(2)]})
    assert preview.rows("out") == [{"n": 1}, {"n": 2}]
    with pytest.raises(InvalidPipeline, match='there is no source "inn"'):
        preview_pipeline(pipeline(stages), plugins=[specimens], inputs={"inn": []})
    with pytest.raises(HeadraceError, match="Pass --arg input=VALUE"):
        preview_pipeline(pipeline(stages), plugins=[specimens]).rows("out")
