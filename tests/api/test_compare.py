import math
from typing import NamedTuple

import pytest

from pipeline_api.testing import assert_rows_equal


class Level(NamedTuple):
    site: str
    metres: float


def failure(actual, expected, **options):
    with pytest.raises(AssertionError) as caught:
        assert_rows_equal(actual, expected, **options)
    return str(caught.value).splitlines()


def test_order_is_ignored_unless_it_is_asked_for():
    assert_rows_equal([1, 2], [2, 1])
    assert failure([1, 2], [2, 1], ordered=True) == ["the rows are in another order: row 0 is 1, expected 2"]


def test_nan_equals_nan_and_a_record_equals_the_dict_of_its_columns():
    assert_rows_equal([Level("weir", math.nan)], [{"metres": float("nan"), "site": "weir"}])
    assert failure([Level("weir", math.nan)], [Level("weir", None)])


def test_repeats_count():
    assert failure(["a"] * 3, ["a"]) == ["got 3 rows, expected 1", "+ 'a'  (2 times)"]


def test_the_diff_names_the_field_that_differs():
    assert failure([Level("gate", 9.0), Level("weir", 1.5)], [Level("weir", 1.0)])[1:] == [
        "- Level(site='weir', metres=1.0)",
        "+ Level(site='gate', metres=9.0)",
        "+ Level(site='weir', metres=1.5)",
        "  the first missing row and its nearest match differ in metres: 1.0 -> 1.5",
    ]


def test_a_long_diff_is_cut():
    assert failure([], range(1000))[-1] == "- ... and 990 more"


def test_tolerance_applies_to_floats_at_any_depth_and_never_to_whole_numbers():
    assert_rows_equal([{"sums": [0.1 + 0.2]}], [{"sums": [0.3]}], tolerance=1e-9)
    assert failure([{"sums": [0.1 + 0.2]}], [{"sums": [0.3]}])
    assert failure([2**60], [2**60 + 1], tolerance=1e-9)


def test_objects_without_equality_are_compared_by_their_attributes():
    class Box:
        def __init__(self, items):
            self.items = items

    assert_rows_equal([Box({1})], [Box({1})])
    assert failure([Box({1})], [Box({2})])
