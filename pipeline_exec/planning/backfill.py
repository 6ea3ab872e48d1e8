"""The logical times of a backfill."""

import datetime as dt
from collections.abc import Iterator
from itertools import count, islice, takewhile

from pipeline_api.errors import HeadraceError
from pipeline_api.hosting.properties import parse_duration

MAX_RUNS = 100_000


def logical_times(first: str, last: str, step: str, zone: dt.tzinfo) -> list[dt.datetime]:
    """From `first` to `last`, both included, in UTC. Text with no offset is in `zone`."""
    start, end = _moment(first, "--from", zone), _moment(last, "--to", zone)
    try:
        if (stride := parse_duration(step)) <= dt.timedelta():
            raise ValueError(step)
    except (ValueError, OverflowError):
        raise HeadraceError(f'--step is "{step}"', "Give a duration such as 1d or 6h.") from None
    if end < start:
        raise HeadraceError("--to is before --from", "Swap them.")
    times = list(islice(takewhile(end.__ge__, _steps(start, stride, zone)), MAX_RUNS + 1))
    if len(times) > MAX_RUNS:
        raise HeadraceError(f"that is more than the limit of {MAX_RUNS:,} runs", "Take a longer --step.")
    return times


def _moment(text: str, option: str, zone: dt.tzinfo) -> dt.datetime:
    try:
        moment = dt.datetime.fromisoformat(text)
        return moment.replace(tzinfo=moment.tzinfo or zone).astimezone(dt.UTC)
    except (ValueError, OverflowError):
        raise HeadraceError(f'{option} is "{text}"', "Give a day or a time, such as 2025-03-31T06:00.") from None


def _steps(start: dt.datetime, stride: dt.timedelta, zone: dt.tzinfo) -> Iterator[dt.datetime]:
    # Whole days follow the calendar, so that a clock change neither repeats a day nor skips one.
    origin = start if stride % dt.timedelta(days=1) else start.astimezone(zone)
    try:
        yield from ((origin + index * stride).astimezone(dt.UTC) for index in count())
    except OverflowError:
        return
