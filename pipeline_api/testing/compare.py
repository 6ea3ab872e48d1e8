"""Comparing rows as multisets, and saying how they differ."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Set
from typing import Any

import attrs

from pipeline_api.schema.annotations import is_record_class
from pipeline_api.values import plain

_MOST_SHOWN = 10
_NAN = object()


@attrs.frozen
class Tolerance:
    """How far two floats may differ."""

    relative: float = 0.0
    absolute: float = 0.0

    def allows(self, first: Any, second: Any) -> bool:
        """Compare two values that went through `comparable`."""
        if isinstance(first, tuple) and isinstance(second, tuple):
            return len(first) == len(second) and all(map(self.allows, first, second))
        pair = (first, second)
        if math.isinf(self.absolute) and all(value is _NAN or isinstance(value, float) for value in pair):
            return True
        if float in map(type, pair) and all(isinstance(value, int | float) for value in pair):
            return math.isclose(first, second, rel_tol=self.relative, abs_tol=self.absolute)
        return bool(first == second)


EXACT = Tolerance()


def comparable(value: Any) -> Hashable:
    """Return a hashable form in which NaN equals NaN, and a record equals the dict of its columns."""
    return _frozen(plain(value))


def _frozen(value: Any) -> Hashable:
    if isinstance(value, float):
        return _NAN if math.isnan(value) else float(value)
    if isinstance(value, Mapping):
        return (dict, *((_frozen(key), _frozen(value[key])) for key in sorted(value, key=repr)))
    if isinstance(value, list | tuple):
        return (list, *map(_frozen, value))
    if isinstance(value, Set):
        return frozenset(map(comparable, value))
    if hasattr(value, "tolist"):
        return _frozen(value.tolist())
    cls: Any = type(value)
    if hasattr(value, "__dict__") and (cls.__eq__ is object.__eq__ or not isinstance(value, Hashable)):
        return (cls, comparable(vars(value)))
    return value if isinstance(value, Hashable) else repr(value)


def assert_rows_equal(
    actual: Iterable[Any], expected: Iterable[Any], *, ordered: bool = False, tolerance: float = 0.0
) -> None:
    """Fail with the rows that are missing or unexpected, and the fields in which they differ.

    Order is ignored unless `ordered`. NaN equals NaN, a record equals the dict of its columns, and floats may differ
    by the fraction `tolerance`.
    """
    __tracebackhide__ = True
    actual, expected, allowed = list(actual), list(expected), Tolerance(tolerance)
    if lines := difference(actual, expected, allowed):
        raise AssertionError("\n".join([f"got {len(actual)} rows, expected {len(expected)}", *lines]))
    for index, (got, wanted) in enumerate(zip(actual, expected, strict=True) if ordered else ()):
        if not allowed.allows(comparable(got), comparable(wanted)):
            raise AssertionError(f"the rows are in another order: row {index} is {got!r}, expected {wanted!r}")


def difference(actual: list[Any], expected: list[Any], tolerance: Tolerance = EXACT) -> list[str]:
    """Describe how two multisets differ: `-` marks a missing row, and `+` an unexpected one."""
    missing, unexpected = _unmatched(actual, expected, tolerance)
    lines = [*_listed("-", missing), *_listed("+", unexpected)]
    if missing and unexpected and (fields := min((_fields(missing[0], row) for row in unexpected), key=len)):
        lines.append("  the first missing row and its nearest match differ in " + "; ".join(fields))
    return lines


def _unmatched(actual: list[Any], expected: list[Any], tolerance: Tolerance) -> tuple[list[Any], list[Any]]:
    waiting: defaultdict[Hashable, list[Any]] = defaultdict(list)
    for row in expected:
        waiting[comparable(row)].append(row)
    spare = []
    for row in actual:
        if waiting.get(key := comparable(row)):
            waiting[key].pop()
        else:
            spare.append((key, row))
    missing = [(key, row) for key, rows in waiting.items() for row in rows]
    unexpected = []
    for key, row in spare:
        candidates = enumerate(missing) if tolerance != EXACT else ()
        if (close := next((index for index, (other, _) in candidates if tolerance.allows(key, other)), None)) is None:
            unexpected.append(row)
        else:
            del missing[close]
    return [row for _, row in missing], unexpected


def _listed(sign: str, rows: list[Any]) -> Iterator[str]:
    counts = list(Counter(map(repr, rows)).items())
    for text, count in counts[:_MOST_SHOWN]:
        yield f"{sign} {text}" + (f"  ({count} times)" if count > 1 else "")
    if len(counts) > _MOST_SHOWN:
        yield f"{sign} ... and {sum(count for _, count in counts[_MOST_SHOWN:])} more"


def _fields(expected: Any, actual: Any) -> list[str]:
    if not all(isinstance(row, Mapping) or is_record_class(type(row)) for row in (expected, actual)):
        return []
    wanted, got = plain(expected), plain(actual)
    return [
        f"{name}: {_shown(wanted, name)} -> {_shown(got, name)}"
        for name in wanted | got
        if name not in wanted or name not in got or _frozen(wanted[name]) != _frozen(got[name])
    ]


def _shown(row: Mapping[str, Any], name: str) -> str:
    return repr(row[name]) if name in row else "absent"
