"""Each sample pipeline, end to end, from a copy of its folder."""

import csv
import json
import re
import shutil
import sqlite3
from collections import Counter
from decimal import Decimal
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import pipeline_exec
import sample_plugins

SAMPLES = Path(sample_plugins.__file__).parent


@pytest.fixture
def run(spark, tmp_path, monkeypatch):
    shutil.copytree(SAMPLES / "data", tmp_path / "data")
    monkeypatch.chdir(tmp_path)

    def run_sample(name):
        report = pipeline_exec.run_pipeline(SAMPLES / "pipelines" / f"{name}.json")
        assert report.status == "COMPLETED", report.failure

    return run_sample


def rows_of(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def test_orders_are_split_into_parquet_and_rejects(run):
    run("orders")
    rejects = {row["stage"] + " " + re.search(r"10\d\d", row["record"])[0] for row in rows_of("out/rejects.csv")}
    assert rejects == {"orders 1005", "orders 1012", "clean 1007", "clean 1010", "clean 1014"}
    good = [row for row in rows_of("data/orders.csv") if not any(row["Order ID"] in reject for reject in rejects)]
    assert {row["id"]: row["total"] for row in pq.read_table("out/orders").to_pylist()} == {
        int(row["Order ID"]): int(row["Quantity"]) * Decimal(row["Unit Price"]) for row in good
    }


def test_words_are_counted_and_sorted(run):
    run("words")
    words = re.findall(r"\w+", Path("data/mill.txt").read_text().lower())
    counts = Counter(word for word in words if word not in ("a", "and", "at", "of", "the", "to"))
    expected = sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))
    assert [(row["word"], int(row["count"])) for row in rows_of("out/words.csv")] == expected


def test_log_files_are_gathered_into_one_sqlite_file(run):
    run("logs")
    assert [path.name for path in Path("out").iterdir()] == ["logs.db"]
    assert sqlite3.connect("out/logs.db").execute("SELECT time, level FROM entries ORDER BY time").fetchall() == [
        (f"2025-03-01T{time}+00:00", level)
        for time, level in map(
            str.split, ["06:00:00 INFO", "06:02:00 INFO", "06:40:12 WARN", "11:15:30 ERROR", "18:00:00 INFO"]
        )
    ]


def test_page_views_become_sessions(run):
    run("sessions")
    sessions = map(json.loads, Path("out/sessions.jsonl").read_text().splitlines())
    assert sorted((row["visitor"], row["entry_page"], row["exit_page"], row["views"]) for row in sessions) == [
        ("v-17", "/", "/cart", 3),
        ("v-17", "/cart", "/checkout", 2),
        ("v-42", "/cart", "/checkout", 2),
        ("v-42", "/gears", "/gears/24t", 2),
        ("v-88", "/", "/valves", 2),
        ("v-88", "/help", "/help", 1),
    ]


def test_the_model_of_the_first_phase_labels_tickets_in_the_second(run):
    run("topics")
    topics = {row["id"]: row["topic"] for row in rows_of("out/topics.csv")}
    assert topics == {"101": "billing", "102": "delivery", "103": "defect", "104": "billing", "105": "delivery"}
