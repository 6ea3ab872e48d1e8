import datetime as dt
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline_api.testing import assert_rows_equal, records, run_plugin
from sample_plugins.logs import Entry, LogArchiver, LogReader

ON_ONE_LINE = records(
    Entry,
    level=st.sampled_from(["INFO", "WARN"]),
    message=st.lists(st.text("aé門:1", min_size=1), min_size=1).map(" ".join),
)


@settings(max_examples=30)
@given(st.lists(st.lists(ON_ONE_LINE, max_size=4), min_size=1, max_size=3))
def test_the_reader_gives_every_entry_of_every_file_and_rejects_the_other_lines(files):
    with tempfile.TemporaryDirectory() as folder:
        for index, entries in enumerate(files):
            lines = [f"{entry.time.isoformat()} {entry.level.lower()} {entry.message}" for entry in entries]
            Path(folder, f"{index}.log").write_text("\n".join([*lines, "", "no entry"]), encoding="utf-8")
        result = run_plugin(LogReader, properties={"folder": folder})
    assert_rows_equal(result.output, [entry for entries in files for entry in entries])
    assert [error.position for error in result.errors] == [len(entries) + 2 for entries in files]


@settings(max_examples=30)
@given(st.lists(records(Entry), max_size=8), st.integers(1, 3))
def test_the_archive_holds_each_entry_once_however_they_are_partitioned(entries, partitions):
    (archive,) = run_plugin(LogArchiver, entries, properties={"path": "logs.db"}, partitions=partitions).files.values()
    with closing(sqlite3.connect(":memory:")) as database:
        database.deserialize(archive)
        stored = database.execute("SELECT time, level, message FROM entries").fetchall()
    assert_rows_equal([Entry(dt.datetime.fromisoformat(time), *rest) for time, *rest in stored], entries)
