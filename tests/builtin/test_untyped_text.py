"""A CSV with no schema, before the standard plugins."""

import pytest

from tests.pipelines import pipeline, stage
from tests.specimens import Collect, Keep, completed, numbers_in, run

pytestmark = pytest.mark.usefixtures("spark")


@pytest.fixture
def source(tmp_path):
    (tmp_path / "in.csv").write_text("n,most\n9,50\n100,50\n,50\n")
    return stage("in", "batchsource/File", path=str(tmp_path / "in.csv"), format="csv", skipHeader=True)


def test_types_come_through_a_filter_from_a_record_type(source):
    completed(
        pipeline([source, stage("f", "transform/Filter", condition="n > 9.5"), stage("k", Keep), stage("o", Collect)])
    )
    assert numbers_in("o") == [100]


def test_types_come_from_a_sinks_schema(source, tmp_path):
    sink = stage("o", "batchsink/File", path=str(tmp_path / "o"), format="json", singleFile=True, schema="n long")
    completed(pipeline([source, sink]))
    assert (tmp_path / "o").read_text().split() == ['{"n":9}', '{"n":100}', '{"n":null}']


@pytest.mark.parametrize(
    "middle",
    [
        stage("m", "batchaggregator/GroupByAggregate", aggregates="top:Max(n)"),
        stage("m", "batchaggregator/Deduplicate", filterOperation="n:Max"),
    ],
    ids=["GroupByAggregate", "Deduplicate"],
)
def test_the_greatest_of_untyped_text_is_refused(source, middle):
    assert 'would put "100" before "9"' in run(pipeline([source, middle, stage("o", Collect)])).failure.message


@pytest.mark.parametrize(("condition", "warnings"), [("n > most", 1), ("n <> most", 0)])
def test_ordering_untyped_text_is_a_warning(source, condition, warnings):
    report = completed(pipeline([source, stage("m", "transform/Filter", condition=condition), stage("o", Collect)]))
    assert len(report.warnings) == warnings
