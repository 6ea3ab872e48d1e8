"""`headrace new`: a plugin package to start from."""

import importlib.util
import keyword
import re
import shlex
from pathlib import Path
from string import Template

import click

from pipeline_api.errors import HeadraceError

_TEMPLATE = Path(__file__).with_name("template")
# The package sits beside these folders, and depends on the last name.
_RESERVED = ("data", "out", "tests", "headrace")


@click.command()
@click.argument("name")
def new(name: str) -> None:
    """Write a plugin package into the folder NAME, with a plugin, its tests, a pipeline and data."""
    folder = Path(name)
    package = _package_for(folder.name)
    words = {"project": folder.name, "package": package, "plugin": package.title().replace("_", "") + "Converter"}
    try:
        if folder.exists() and (folder.is_file() or any(folder.iterdir())):
            raise HeadraceError(f"{folder} already exists", "Choose another name, or remove it first.")
        for source in _TEMPLATE.rglob("*.in"):
            relative = str(source.relative_to(_TEMPLATE).with_suffix(""))
            target = folder / relative.replace("dot-", ".").replace("package/", f"{package}/")
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_text(Template(source.read_text("utf-8")).substitute(words), "utf-8")
    except OSError as error:
        raise HeadraceError(f"{folder} cannot be written: {error.strerror}", "Choose another place.") from None
    steps = (f"cd {shlex.quote(str(folder))}", "pip install -e '.[test]'", "pytest", "headrace run pipeline.json")
    click.echo(f"Wrote the plugin {words['plugin']} to {folder / package / 'plugins.py'}. Next:\n")
    click.echo("\n".join(f"  {step}" for step in steps))


def _package_for(project: str) -> str:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9]*([-_][A-Za-z0-9]+)*", project):
        raise HeadraceError(
            f'"{project}" cannot name a package',
            'Start with a letter, and join words with "-" or "_", as in my-plugins.',
        )
    package = project.lower().replace("-", "_")
    installed = importlib.util.find_spec(package)
    if keyword.iskeyword(package) or package in _RESERVED or (installed and installed.origin):
        raise HeadraceError(f'the name "{package}" is already in use in Python', f"Try {project}-plugins.")
    return package
