"""JEXL's operators and CDAP's functions, on Python values. Fractions are decimals, so 0.1 + 0.2 is 0.3."""

import math
import operator
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from pipeline_api import PluginError, to_json

Number = int | Decimal

_NUMERAL = re.compile(r"[+-]?(?:[0-9]{1,38}(?:\.[0-9]{0,38})?|\.[0-9]{1,38})(?:[eE][+-]?[0-9]{1,2})?")
_PLACEHOLDER = re.compile(r"%(?:(?:[1-9][0-9]?)?s|(?:0?[1-9][0-9]?)?d|.?)", re.DOTALL)


def truth(value: object) -> bool:
    if isinstance(value, bool):
        return value
    if isinstance(value, str) and value.strip().lower() in ("true", "false"):
        return value.strip().lower() == "true"
    raise PluginError(f"{to_json(value)} is neither true nor false", "Compare it with something.")


def _is_number(value: object) -> bool:
    return type(value) in (int, Decimal)


def _number(value: Any) -> Number:
    if isinstance(value, str) and _NUMERAL.fullmatch(text := value.strip()):
        return int(text) if text.lstrip("+-").isdigit() else Decimal(text)
    if not _is_number(value):
        raise PluginError(f"{to_json(value)} is not a number", "Correct the value, or the expression.")
    number: Number = value
    return number


def _text(value: object) -> str:
    return value if isinstance(value, str) else to_json(value)


def _alike(left: Any, right: Any) -> tuple[Any, Any]:
    """Text beside a number or a boolean is read as one. Two texts stay texts."""
    if isinstance(left, bool) or isinstance(right, bool):
        return truth(left), truth(right)
    return (_number(left), _number(right)) if _is_number(left) or _is_number(right) else (_text(left), _text(right))


def _equal(left: object, right: object) -> bool:
    return left is right if left is None or right is None else bool(operator.eq(*_alike(left, right)))


def _ordered(compare: Callable[[Any, Any], bool]) -> Callable[[object, object], bool]:
    return lambda left, right: left is not None and right is not None and compare(*_alike(left, right))


def _on_texts(test: Callable[[str, str], bool]) -> Callable[[object, object], bool]:
    return lambda left, right: left is not None and right is not None and test(_text(left), _text(right))


def _on_numbers(calculate: Callable[..., Number]) -> Callable[..., Number]:
    return lambda *operands: calculate(*map(_number, operands))


def _add(left: object, right: object) -> object:
    return _text(left) + _text(right) if str in (type(left), type(right)) else _number(left) + _number(right)


def _divide(left: Number, right: Number) -> Number:
    """Whole numbers divide as in Java."""
    quotient = Decimal(left) / right
    return int(quotient) if type(left) is type(right) is int else quotient


def _matches(value: object, pattern: object) -> bool:
    if isinstance(pattern, list):
        return any(_equal(value, choice) for choice in pattern)
    try:
        return value is not None and bool(re.fullmatch(_text(pattern), _text(value)))
    except re.error as error:
        raise PluginError(f"{to_json(pattern)} is not a regular expression: {error}", "Correct it.") from None


def _unquote(value: object) -> str:
    return re.sub(r"""\A(['"])(.*)\1\Z""", r"\2", _text(value), flags=re.DOTALL)


def _format(pattern: object = "", *values: object) -> str:
    """The part of Java's `String.format` for text and whole numbers."""
    remaining = list(values)

    def fill(match: re.Match[str]) -> str:
        if match[0] == "%%":
            return "%"
        if not match[0].endswith(("s", "d")):
            raise PluginError(f"the format {to_json(pattern)} is not supported", "Use %s, %d, %5s, %05d or %%.")
        if not remaining:
            raise PluginError(f"the format {to_json(pattern)} has no value for {match[0]}", "Add one to the call.")
        value = remaining.pop(0)
        if match[0].endswith("s"):
            return match[0] % _text(value)
        if (number := _number(value)) != int(number):
            raise PluginError(f"{number} is not a whole number, which {match[0]} needs", "Use %s, or math:round.")
        return match[0] % int(number)

    return _PLACEHOLDER.sub(fill, _text(pattern))


def _length(value: object) -> int:
    return 0 if value is None else len(value if isinstance(value, list) else _text(value))


# For each name: the number of operands, or None for any, and the operation.
OPERATIONS: dict[str, tuple[int | None, Callable[..., object]]] = {
    "[,]": (None, lambda *items: list(items)),
    "!": (1, lambda value: not truth(value)),
    "==": (2, _equal),
    "<": (2, _ordered(operator.lt)),
    "<=": (2, _ordered(operator.le)),
    ">": (2, _ordered(operator.gt)),
    ">=": (2, _ordered(operator.ge)),
    "=~": (2, _matches),
    "=^": (2, _on_texts(str.startswith)),
    "=$": (2, _on_texts(str.endswith)),
    "+": (2, _add),
    "-": (2, _on_numbers(operator.sub)),
    "*": (2, _on_numbers(operator.mul)),
    "/": (2, _on_numbers(_divide)),
    "%": (2, _on_numbers(lambda left, right: left - int(Decimal(left) / right) * right)),
    "-x": (1, _on_numbers(operator.neg)),
    "toDouble": (1, _on_numbers(Decimal)),
    "toFloat": (1, _on_numbers(Decimal)),
    "toLong": (1, _on_numbers(int)),
    "toInteger": (1, _on_numbers(int)),
    "concat": (2, lambda *parts: "".join(_text(part) for part in parts if part is not None)),
    "coalesce": (None, lambda *values: next((value for value in values if value is not None), None)),
    "format": (None, _format),
    "strlen": (1, _length),
    "size": (1, _length),
    "isnull": (1, lambda value: value is None),
    "isempty": (1, lambda value: not _length(value)),
    "empty": (1, lambda value: not _length(value)),
    "unquote": (1, _unquote),
    "math:abs": (1, _on_numbers(abs)),
    "math:min": (2, _on_numbers(min)),
    "math:max": (2, _on_numbers(max)),
    "math:floor": (1, _on_numbers(lambda number: Decimal(math.floor(number)))),
    "math:ceil": (1, _on_numbers(lambda number: Decimal(math.ceil(number)))),
    "math:round": (1, _on_numbers(lambda number: math.floor(number + Decimal("0.5")))),
    "math:sqrt": (1, _on_numbers(lambda number: Decimal(number).sqrt())),
    "math:pow": (2, _on_numbers(lambda base, exponent: Decimal(base) ** exponent)),
    ".equals": (2, _equal),
    ".equalsIgnoreCase": (2, _on_texts(lambda left, right: left.lower() == right.lower())),
    ".contains": (2, _on_texts(operator.contains)),
    ".startsWith": (2, _on_texts(str.startswith)),
    ".endsWith": (2, _on_texts(str.endswith)),
    ".matches": (2, _matches),
    ".isEmpty": (1, lambda value: not _length(value)),
    ".length": (1, _length),
    ".toLowerCase": (1, lambda value: _text(value).lower()),
    ".toUpperCase": (1, lambda value: _text(value).upper()),
    ".trim": (1, lambda value: _text(value).strip()),
}
