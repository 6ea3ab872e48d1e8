"""Kinds of data source, whose settings users save under a name."""

from typing import ClassVar


class Connection:
    """Base of an attrs class that says how to reach one kind of data source.

    Give a plugin's `Config` a field of that class, and `${conn(name)}` fills it with a saved connection. A field's
    metadata may hold a "label" and a "placeholder" for whoever fills it in.
    """

    __slots__ = ()

    kind: ClassVar[str]
    """The name of the kind, such as "database"."""
