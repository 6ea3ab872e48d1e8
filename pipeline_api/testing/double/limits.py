"""What the double says when it is asked for something that only Spark can do."""

from collections.abc import Callable, Iterable
from typing import Any, NoReturn

from pipeline_api.errors import HeadraceError
from pipeline_api.testing.session import SWITCH


class NeedsSparkError(HeadraceError):
    """The plugin may be right, but cannot be tested without a JVM."""


def refuse(operation: str) -> NoReturn:
    raise NeedsSparkError(
        f"{operation} needs real Spark, and this test runs without it",
        f"Pass real_spark=True, run pytest with --real-spark, or set {SWITCH}=1.",
    )


def refuse_methods(cls: type, owner: str, names: Iterable[str]) -> None:
    """Replace inherited methods and properties with ones that raise `NeedsSparkError`."""

    def refusing(name: str) -> Callable[..., Any]:
        return lambda *_, **__: refuse(f"{owner}.{name}")

    for name in names:
        is_property = isinstance(getattr(cls, name, None), property)
        setattr(cls, name, property(refusing(name)) if is_property else refusing(name))
