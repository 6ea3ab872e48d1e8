"""Ways of writing a plugin that must work, or be refused, but never lose or change a row."""

import dataclasses

import attrs
import pytest

from pipeline_api import HeadraceError, Rejected, SparkCompute, Transform
from pipeline_api.testing import run_plugin


@dataclasses.dataclass
class Plain:
    n: int


@attrs.define
class Slotted:
    n: int


@pytest.mark.parametrize("cls", [Plain, Slotted])
def test_a_record_may_be_changed_and_given_again(cls):
    def counting(record):
        for record.n in range(3):
            yield record

    class Emitting(Transform[cls, cls]):
        def transform(self, record, emitter):
            for changed in counting(record):
                emitter.emit(changed)
            emitter.emit_error("and rejected")

    class Yielding(SparkCompute[cls, cls]):
        def transform(self, context, records):
            return records.flatMap(counting)

    emitted = run_plugin(Emitting(), [cls(9)])
    assert emitted.output == run_plugin(Yielding(), [cls(9)]).output == [cls(0), cls(1), cls(2)]
    assert emitted.errors[0].record == {"n": 9}


@dataclasses.dataclass
class Cents:
    n: int
    share: float = 0.0

    def __post_init__(self):
        self.n *= 100


def test_a_records_own_code_runs_once_also_when_a_value_is_normalised():
    class Whole(SparkCompute[Cents, Cents]):
        def transform(self, context, records):
            return records.map(lambda record: setattr(record, "share", 1) or record)

    (record,) = run_plugin(Whole(), [Cents(1)]).output
    assert (record.n, type(record.share)) == (100, float)


class Returns(Transform[Plain, Plain]):
    def transform(self, record, emitter):
        return record


class Yields(Transform[Plain, Plain]):
    def transform(self, record, emitter):
        yield record


class NoContext(SparkCompute[Plain, Plain]):
    def transform(self, records):
        return records


class Forgets(SparkCompute[Plain, Plain]):
    def transform(self, context, records):
        return records.map(lambda record: None)


class Camel(Forgets):
    def prepareRun(self, context): ...


class Swapped(SparkCompute[Plain, Plain]):
    def transform(self, context, records):
        return records.map(lambda record: Rejected("bad", record))


@pytest.mark.parametrize(
    ("plugin", "expected"),
    [
        (Returns, "Pass it to emitter.emit"),
        (Yields, "Call emitter.emit for each"),
        (NoContext, r"Write def transform\(self, context, records\)"),
        (Forgets, "a function with no `return`"),
        (Camel, "Rename it prepare_run"),
        (Swapped, r"Rejected\(record, message, code\)"),
    ],
)
def test_a_habit_that_would_lose_rows_is_refused(plugin, expected):
    with pytest.raises(HeadraceError, match=expected):
        run_plugin(plugin, [Plain(1)])


@attrs.frozen
class Outside:
    step: int


def test_an_annotation_declares_a_config_class_from_outside():
    class Adding(SparkCompute[Plain, Plain]):
        config: "Outside"

        def transform(self, context, records):
            return records.map(lambda record: Plain(record.n + self.config.step))

    assert run_plugin(Adding, [Plain(1)], properties={"step": "2"}).output == [Plain(3)]
