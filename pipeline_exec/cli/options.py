"""The options that several commands share."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., Any])


def pairs(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    parts = [text.partition("=") for text in texts]
    if not all(key and equals for key, equals, _ in parts):
        # The text is not repeated, as it may be a password.
        raise click.BadParameter("write it as KEY=VALUE.")
    return {key: value for key, _, value in parts}


plugins_option = click.option(
    "--plugins", multiple=True, metavar="PATH", help="A .py file, package folder or wheel with plugins. Repeatable."
)


def pipeline_options(command: Command) -> Command:
    argument = click.option(
        "--arg",
        "arguments",
        multiple=True,
        callback=pairs,
        metavar="KEY=VALUE",
        help="The value of ${KEY}. Repeatable.",
    )
    return click.argument("pipeline")(plugins_option(argument(command)))
