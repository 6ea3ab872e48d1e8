"""The steps of a journal. Each is a publisher's name plus JSON, and is safe to repeat."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import attrs

from pipeline_api.locations import Location
from pipeline_exec.store.datasets import Datasets, Manifest
from pipeline_exec.store.home import flush_to_disk
from pipeline_exec.store.positions import Positions

Step = dict[str, Any]


def place_to_json(location: Location) -> list[str]:
    return list(attrs.astuple(location))


def move_step(source: Location, target: Location, aside: Location | None = None) -> Step:
    """Move a file or a folder. What is in the way goes to `aside`; without that, a file is replaced."""
    places = {"source": source, "target": target, "aside": aside}
    return {"publisher": "move"} | {key: place_to_json(place) for key, place in places.items() if place}


def delete_step(target: Location) -> Step:
    return {"publisher": "delete", "target": place_to_json(target)}


def dataset_step(name: str, manifest: Manifest) -> Step:
    return {"publisher": "dataset", "name": name, "manifest": manifest.to_json()}


def position_step(pipeline: str, stage: str, value: Any) -> Step:
    return {"publisher": "position", "pipeline": pipeline, "stage": stage, "value": value}


def publish(home: Path, step: Step) -> None:
    _PUBLISHERS[step["publisher"]](home, step)


def remove(location: Location) -> None:
    if location.is_folder():
        location.filesystem.delete_dir(location.path)
    elif location.exists():
        location.filesystem.delete_file(location.path)


def _move(_: Path, step: Step) -> None:
    source, target = Location(*step["source"]), Location(*step["target"])
    if not source.exists():
        return
    filesystem = target.filesystem
    if "aside" in step and target.exists():
        aside = Location(*step["aside"])
        remove(aside)
        filesystem.move(target.path, aside.path)
    if target.renames_folders:
        filesystem.create_dir(target.parent.path)
    filesystem.move(source.path, target.path)
    if target.is_local:
        flush_to_disk(target.parent.path)


_PUBLISHERS: Mapping[str, Callable[[Path, Step], None]] = {
    "move": _move,
    "delete": lambda _, step: remove(Location(*step["target"])),
    "dataset": lambda home, step: Datasets(home).save(step["name"], Manifest.from_json(step["manifest"])),
    "position": lambda home, step: Positions(home).set(step["pipeline"], step["stage"], step["value"]),
}
