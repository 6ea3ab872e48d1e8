import datetime as dt
import math
import zoneinfo
from decimal import Decimal

import attrs
import pytest
from hypothesis import Phase, find, given, settings
from hypothesis import strategies as st

from pipeline_api import HeadraceError
from pipeline_api.testing import records
from tests.api.specimens import Everything

NEW_YORK = zoneinfo.ZoneInfo("America/New_York")
AWKWARD = {
    "null": ("string", lambda value: value is None),
    "empty text": ("string", lambda value: value == ""),
    "other scripts": ("string", lambda value: value and value.isalpha() and ord(value[0]) > 0x600),
    "NaN": ("double not null", math.isnan),
    "least long": ("long", lambda value: value == -(2**63)),
    "full decimal": ("decimal(38,2)", lambda value: value == Decimal("9" * 36 + ".99")),
    "repeated hour": ("timestamp not null", lambda value: value.year == 2024 and value.astimezone(NEW_YORK).fold),
    "year 1": ("date", lambda value: value == dt.date.min),
}
QUICK = settings(max_examples=300, phases=[Phase.generate])


@pytest.mark.parametrize(("type_", "is_awkward"), AWKWARD.values(), ids=AWKWARD)
def test_awkward_values_turn_up_within_a_few_inputs(type_, is_awkward):
    rows = find(st.lists(records(f"x {type_}")), lambda rows: any(is_awkward(row["x"]) for row in rows), settings=QUICK)
    assert any(is_awkward(row["x"]) for row in rows)


def test_keys_repeat_in_most_long_inputs():
    repeats = []

    @settings(max_examples=30)
    @given(st.lists(records("id long not null"), min_size=8, max_size=8))
    def note(rows):
        repeats.append(len({row["id"] for row in rows}) < len(rows))

    note()
    assert sum(repeats) > len(repeats) / 2


@settings(max_examples=5)
@given(records(Everything, text=st.just("weir")))
def test_a_keyword_replaces_the_strategy_of_that_attribute(record):
    assert record.text == "weir"


@attrs.frozen
class Positive:
    value: int = attrs.field(validator=attrs.validators.gt(0))


@settings(max_examples=20)
@given(records(Positive))
def test_values_that_the_class_refuses_are_left_out(record):
    assert record.value > 0


@pytest.mark.parametrize(
    ("fields", "message"), [({"valeu": st.none()}, 'mean "value"'), ({"value": 3}, r"st.just\(3\)")]
)
def test_a_wrong_keyword_is_explained(fields, message):
    with pytest.raises(HeadraceError, match=message):
        records(Positive, **fields)
