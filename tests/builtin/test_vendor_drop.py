"""The vendor drop sample, against sums made without Headrace."""

import csv
import json
from collections import defaultdict
from decimal import Decimal
from pathlib import Path

import openpyxl
import pyarrow.parquet as pq
from click.testing import CliRunner

from pipeline_exec.cli import main

BAD_LINES = {("north.csv", "4"), ("south.csv", "4"), ("west.csv", "4")}


def rows_of(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def good_orders():
    for path in Path("data/vendor_drop/orders").iterdir():
        for line, row in enumerate(rows_of(path), 2):
            if (path.name, str(line)) not in BAD_LINES:
                yield {name.lower(): value for name, value in row.items()}


def test_every_order_is_accounted_for_to_the_cent(spark, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(main, ["demo", "vendor_drop"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    monkeypatch.chdir("headrace-demo")

    listed = openpyxl.load_workbook("data/vendor_drop/prices.xlsx").active.iter_rows(min_row=4, values_only=True)
    prices = {sku: (category, Decimal(str(price))) for sku, _, category, price in listed}
    orders = list(good_orders())
    cancelled = [order for order in orders if order["status"] == "cancelled"]
    expected, by_category = {}, defaultdict(Decimal)
    for order in orders:
        if order not in cancelled and order["sku"] in prices:
            category, price = prices[order["sku"]]
            expected[int(order["order_id"])] = order["day"], int(order["qty"]) * price
            by_category[category] += int(order["qty"]) * price

    written = pq.read_table("out/vendor_drop/orders").to_pylist()
    assert {row["order_id"]: (row["day"], row["total"]) for row in written} == expected
    assert {row["category"]: Decimal(row["total"]) for row in rows_of("out/vendor_drop/summary.csv")} == by_category
    rejects = rows_of("out/vendor_drop/rejects.csv")
    assert {(Path(row["file"]).name, row["line"]) for row in rejects if row["stage"] == "orders"} == BAD_LINES
    assert [json.loads(row["record"])["sku"] for row in rejects if row["stage"] == "priced"] == ["PUMP-77"]

    stages = json.loads(CliRunner().invoke(main, ["runs", "last", "--json"]).output)["stages"]
    filtered = stages["open"]["records_in"] - stages["open"]["records_out"]
    assert (filtered, stages["parquet"]["records_in"]) == (len(cancelled), len(written))
    assert stages["orders"]["records_in"] == len(orders) + len(BAD_LINES) == len(written) + len(rejects) + filtered
