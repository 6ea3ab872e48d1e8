"""Whole pipelines on public files, against the same results computed in plain Python."""

import csv
import datetime as dt
import json
from collections import Counter
from decimal import Decimal
from typing import Annotated, Literal, NamedTuple

import attrs
import pytest
from click.testing import CliRunner
from pyarrow import parquet

from pipeline_api import Column, Precision, SparkCompute, SparkSink, Transform
from pipeline_api.testing import assert_rows_equal
from pipeline_exec.cli import main
from tests.pipelines import counts, pipeline, stage
from tests.specimens import completed

pytestmark = pytest.mark.usefixtures("spark")

EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)


@attrs.frozen
class RawPenguin:
    sample: Annotated[int, Column("Sample Number")]
    species: str
    stage: str
    laid: Annotated[dt.date, Column("Date Egg")]
    bill: Annotated[Decimal | None, Precision(4, 1), Column("Culmen Length (mm)")]
    grams: Annotated[int | None, Column("Body Mass (g)")]
    sex: Literal["MALE", "FEMALE"] | None


@attrs.frozen
class Penguin:
    sample: int
    species: str
    stage: str
    laid: dt.date
    bill: Annotated[Decimal, Precision(4, 1)]
    grams: int
    female: bool | None


class Measured(SparkCompute[RawPenguin, Penguin]):
    def transform(self, context, penguins):
        return penguins.filter(lambda p: p.grams).map(
            lambda p: Penguin(
                p.sample, p.species.split()[0], p.stage, p.laid, p.bill, p.grams, p.sex and p.sex == "FEMALE"
            )
        )


class MassBySpecies(SparkSink[Penguin]):
    def prepare_run(self, context):
        pass

    def run(self, context, penguins):
        context.save_as_dataset(penguins.map(lambda p: (p.species, p.grams)).reduceByKey(lambda a, b: a + b), "mass")


def test_penguins_become_typed_parquet_and_a_dataset(corpus, tmp_path):
    path = corpus / "data/penguins/penguins_raw.csv"
    stages = [
        stage("raw", "batchsource/File", path=str(path), format="csv", skipHeader="true", nullValue="NA"),
        stage("measured", Measured),
        stage("parquet", "batchsink/File", path=str(tmp_path / "out"), format="parquet"),
        stage("mass", MassBySpecies),
    ]
    report = completed(pipeline(stages, "raw > measured > parquet", "measured > mass"), Measured, MassBySpecies)

    with path.open(newline="") as file:
        rows = list(csv.DictReader(file))
    expected = [
        {
            "sample": int(row["Sample Number"]),
            "species": row["Species"].partition(" ")[0],
            "stage": row["Stage"],
            "laid": dt.date.fromisoformat(row["Date Egg"]),
            "bill": Decimal(row["Culmen Length (mm)"]),
            "grams": int(row["Body Mass (g)"]),
            "female": {"FEMALE": True, "MALE": False, "NA": None}[row["Sex"]],
        }
        for row in rows
        if row["Body Mass (g)"] != "NA"
    ]
    assert_rows_equal(parquet.read_table(tmp_path / "out").to_pylist(), expected)
    assert counts(report)["measured"] == (len(rows), len(expected), 0) == (344, 342, 0)
    mass = Counter()
    for row in expected:
        mass[row["species"]] += row["grams"]
    pairs = map(json.loads, CliRunner().invoke(main, ["datasets", "mass", "--json"]).output.splitlines())
    assert {pair["key"]: pair["value"] for pair in pairs} == mass


class Details(NamedTuple):
    mag: float
    time: int
    felt: int | None
    types: str


class Point(NamedTuple):
    coordinates: list[float]


class Feature(NamedTuple):
    id: str
    properties: Details
    geometry: Point


class Quake(NamedTuple):
    id: str
    magnitude: float
    at: dt.datetime
    felt: int | None
    products: list[str]
    longitude: float
    latitude: float
    depth: float


class Flatten(Transform[Feature, Quake]):
    def transform(self, feature, emitter):
        mag, time, felt, types = feature.properties
        at = EPOCH + dt.timedelta(milliseconds=time)
        emitter.emit(Quake(feature.id, mag, at, felt, types.strip(",").split(","), *feature.geometry.coordinates))


def test_earthquakes_are_flattened(corpus, tmp_path):
    path = corpus / "data/earthquakes/earthquakes-first-1000.jsonl"
    source = stage("features", "batchsource/File", path=str(path), format="json")
    sink = stage("parquet", "batchsink/File", path=str(tmp_path / "out"), format="parquet")
    completed(pipeline([source, stage("flatten", Flatten), sink]), Flatten)

    expected = [
        {
            "id": feature["id"],
            "magnitude": float(feature["properties"]["mag"]),
            "at": dt.datetime.fromtimestamp(feature["properties"]["time"] / 1000, dt.UTC),
            "felt": feature["properties"]["felt"],
            "products": [name for name in feature["properties"]["types"].split(",") if name],
            **dict(
                zip(("longitude", "latitude", "depth"), map(float, feature["geometry"]["coordinates"]), strict=True)
            ),
        }
        for feature in map(json.loads, path.read_text().splitlines())
    ]
    assert len(expected) == 1000
    assert_rows_equal(parquet.read_table(tmp_path / "out").to_pylist(), expected)
