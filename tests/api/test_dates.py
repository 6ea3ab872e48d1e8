import datetime as dt

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline_api import DatePattern, PluginError

offsets = st.integers(-56, 56).map(lambda quarters: dt.timezone(dt.timedelta(minutes=15 * quarters)))
EXACT = [
    "yyyy-MM-dd'T'HH:mm:ss.SSSSSSXXX",
    "yyyyMMddHHmmssSSSSSSZ",
    "EEEE, d MMMM yyyy h:m:s.SSSSSS a X",
    "yyyy DDD HH 'o''clock' mm ss SSSSSSSSS XX",
    "%a %d %b %Y %I:%M:%S.%f %p %z",
]


@pytest.mark.parametrize("text", EXACT)
@settings(max_examples=40)
@given(st.datetimes(timezones=offsets))
def test_what_a_pattern_writes_it_reads_back(text, moment):
    pattern = DatePattern(text)
    assert pattern.parse(pattern.format(moment)) == moment


@given(st.datetimes(dt.datetime(1000, 1, 1), timezones=offsets))
def test_strftime_patterns_write_what_python_writes(moment):
    text = "%Y %y %m %b %B %d %j %a %A %p %H %I %M %S %f %z 100%%"
    assert DatePattern(text).format(moment) == moment.strftime(text)


@pytest.mark.parametrize(
    ("pattern", "text", "expected"),
    [
        ("dd/MM/yyyy", "1/3/2025", dt.datetime(2025, 3, 1)),
        ("dd-MMM-yy", "01-MARCH-68", dt.datetime(2068, 3, 1)),
        ("dd-MMM-yy", "01-mar-69", dt.datetime(1969, 3, 1)),
        ("ddMMMyyyy", "01Mar2025", dt.datetime(2025, 3, 1)),
        ("hh:mm a", "12:05 am", dt.datetime(1970, 1, 1, 0, 5)),
        ("HH:mm a", "17:05 PM", dt.datetime(1970, 1, 1, 17, 5)),
        ("ss.SSS", "01.5", dt.datetime(1970, 1, 1, 0, 0, 1, 500_000)),
    ],
)
def test_dates_are_read_as_people_type_them(pattern, text, expected):
    assert DatePattern(pattern).parse(text) == expected


@pytest.mark.parametrize(
    ("pattern", "text"),
    [
        ("yyyy-MM-dd", "2025-02-30"),
        ("yyyy-MM-dd", "25-02-03"),
        ("yyyy-MM-dd", "2025-02-03 10:00"),
        ("yyyyMMdd", "2025111"),
        ("yyyy DDD", "2025 366"),
        ("yyyy DDD", "9999 366"),
        ("hh:mm a", "13:00 PM"),
        ("ss.S", "01.0000001"),
        ("hh:mm", "12:30"),
        ("yyyy-mm-dd", "2025-03-01"),
        ("HH:mm a", "05:00 PM"),
        ("EEE yyyy-MM-dd", "Mon 2025-03-01"),
        ("yyyy-MM-dd DDD", "2025-03-01 001"),
        ("dd/MM/yyyy HH:MM", "01/03/2025 10:05"),
    ],
)
def test_text_that_is_impossible_or_contradicts_itself_is_refused(pattern, text):
    with pytest.raises(ValueError, match=r"\w"):
        DatePattern(pattern).parse(text)


@pytest.mark.parametrize("pattern", ["YYYY-MM-dd", "yyyy-MM-ddTHH", "yyyy 'open", "%Q", "%"])
def test_an_unsupported_pattern_is_explained(pattern):
    with pytest.raises(PluginError, match="unsupported part"):
        DatePattern(pattern)
