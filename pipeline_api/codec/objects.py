"""Taking records apart into columns, and building them from columns."""

from collections.abc import Callable, Sequence
from itertools import repeat
from operator import attrgetter
from typing import Any

from pipeline_api.schema.annotations import attributes_of, columns_of
from pipeline_api.schema.model import FieldType

Values = list[Any]


def take_apart(records: Values, type_: FieldType) -> list[Values]:
    """Return one list for each field. A dict that lacks a key gives None."""
    if type_.python is None:
        return [list(map(dict.get, records, repeat(field.name))) for field in type_.children]
    if type_.python is tuple:
        return [[record[index] for record in records] for index in range(len(type_.children))]
    names = _attribute_names(type_.python)
    return [list(map(attrgetter(names[field.name]), records)) for field in type_.children]


def builder(type_: FieldType) -> Callable[..., Any]:
    """Return a function that makes one record from its fields' values, in the schema's order."""
    cls, columns = type_.python, [field.name for field in type_.children]
    if cls is None:
        return lambda *values: dict(zip(columns, values, strict=True))
    if cls is tuple:
        return lambda *values: values
    names = _attribute_names(cls)
    attributes = {attribute.name: attribute for attribute in attributes_of(cls)}
    passed = [attributes[names[column]] for column in columns]
    if all(attribute.parameter and not attribute.keyword_only for attribute in passed):
        return cls
    parameters = [(index, attribute.parameter) for index, attribute in enumerate(passed) if attribute.parameter]
    return lambda *values: cls(**{parameter: values[index] for index, parameter in parameters})


def _attribute_names(cls: type) -> dict[str, str]:
    return {column: name for name, column in columns_of(cls).items()}


def scatter(present: Values, is_valid: Sequence[object]) -> Values:
    """Put None back between the values that were present."""
    take = iter(present).__next__
    return [take() if valid else None for valid in is_valid]


def regroup(flat: Values, lengths: Sequence[int]) -> list[Values]:
    """Cut a flat list into consecutive lists of the given lengths."""
    end = 0
    return [flat[end : (end := end + length)] for length in lengths]
