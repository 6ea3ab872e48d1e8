"""The options that several commands share."""

from collections.abc import Callable, Mapping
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


def spark_options(command: Command) -> Command:
    options = (
        click.option("--master", metavar="URL", help="The Spark master. By default Spark runs here, on all cores."),
        click.option("--conf", multiple=True, callback=pairs, metavar="KEY=VALUE", help="A Spark setting that wins."),
        click.option("--name", help="The name under which history and positions are kept, in place of the file's."),
    )
    for option in reversed(options):
        command = option(command)
    return command


def spark_settings(master: str | None, conf: Mapping[str, str] | None) -> dict[str, str]:
    return {**(conf or {}), **({"spark.master": master} if master else {})}
