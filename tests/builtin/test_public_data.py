"""Public data through the standard plugins, against computations that share no code with them."""

import csv
from collections import Counter, defaultdict
from decimal import Decimal

import openpyxl
import pyarrow.parquet as pq

from pipeline_api.testing import run_plugin
from pipeline_exec import run_pipeline
from pipeline_exec.builtin import Excel
from tests.pipelines import pipeline, stage

EQUIPMENT = "data/leso-1033/ne_1033_data.xlsx"


def equipment(corpus):
    names, *rows = openpyxl.load_workbook(corpus / EQUIPMENT, data_only=True).active.values
    return [dict(zip(names, row, strict=True)) for row in rows]


def result_of(stages, *chains, folder):
    sink = stage("out", "batchsink/File", path=str(folder / "out"), format="parquet")
    report = run_pipeline(pipeline([*stages, sink], *chains))
    assert report.status == "COMPLETED", report.failure
    return pq.read_table(folder / "out").to_pylist()


def test_every_cell_of_a_real_workbook_equals_openpyxls(corpus):
    types = {"fips": "long", "quantity": "int", "ship_date": "date", "federal_supply_category": "int"}
    types |= {"federal_supply_class": "int", "acquisition_cost": "double", "total_cost": "double"}
    expected = [row | {"ship_date": row["ship_date"].date()} for row in equipment(corpus)]
    schema = ", ".join(f"{name} {types.get(name, 'string')}" for name in expected[0])
    result = run_plugin(Excel, properties={"filePath": str(corpus / EQUIPMENT), "schema": schema})
    assert (len(result.output), result.errors) == (1036, [])
    assert result.output == expected


def test_its_costs_add_up_by_county_to_the_cent(corpus, spark, tmp_path):
    schema = "county string, item_name string, total_cost decimal(12,2)"
    aggregates = "cost:Sum(total_cost), unnamed:CountNulls(item_name)"
    stages = [
        stage("sheet", "batchsource/Excel", filePath=str(corpus / EQUIPMENT), schema=schema),
        stage("sums", "batchaggregator/GroupByAggregate", groupByFields="county", aggregates=aggregates),
    ]
    costs, unnamed = defaultdict(Decimal), Counter()
    for row in equipment(corpus):
        costs[row["county"]] += round(Decimal(row["total_cost"]), 2)
        unnamed[row["county"]] += row["item_name"] is None
    assert {row["county"]: (row["cost"], row["unnamed"]) for row in result_of(stages, folder=tmp_path)} == {
        county: (cost, unnamed[county]) for county, cost in costs.items()
    }


def test_flights_between_states_equal_a_join_by_dictionary(corpus, spark, tmp_path):
    routes, airports = (corpus / "data/us-routes" / name for name in ("flights-airport.csv", "airports.csv"))
    as_csv = {"format": "csv", "skipHeader": "true"}

    def lookup(name, left, end, kept):
        keys, fields = f"{left}.{end} = airports.iata", f"{kept}, {left}.count, airports.state as {end}_state"
        options = {"requiredInputs": left, "cardinality": "many_to_one", "unmatched": "reject"}
        return stage(name, "batchjoiner/Joiner", joinKeys=keys, selectedFields=fields, **options)

    sums = {"groupByFields": "origin_state,destination_state", "aggregates": "flights:Sum(count)"}
    stages = [
        stage("routes", "batchsource/File", path=str(routes), override="count:int", **as_csv),
        stage("airports", "batchsource/File", path=str(airports), **as_csv),
        lookup("from", "routes", "origin", "routes.destination"),
        lookup("to", "from", "destination", "from.origin_state"),
        stage("sums", "batchaggregator/GroupByAggregate", **sums),
    ]
    output = result_of(stages, "routes > from > to > sums > out", "airports > from", "airports > to", folder=tmp_path)

    states = {row["iata"]: row["state"] for row in csv.DictReader(airports.read_text().splitlines())}
    expected = Counter()
    for row in csv.DictReader(routes.read_text().splitlines()):
        expected[states[row["origin"]], states[row["destination"]]] += int(row["count"])
    assert sorted(tuple(row.values()) for row in output) == sorted((*key, count) for key, count in expected.items())
