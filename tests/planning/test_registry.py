import sys
import zipfile
from importlib.metadata import EntryPoint

import pytest

from pipeline_api import HeadraceError
from pipeline_exec.planning import code, registry
from pipeline_exec.planning.registry import Registry

PLUGIN = """
from pipeline_api import Action
{imports}
class Greet(Action):
    greeting = {greeting}
    def run(self, context): ...
"""


@pytest.fixture(autouse=True)
def _forget_imports(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(code, "_imported", {})
    yield
    for name in [name for name in sys.modules if name.partition(".")[0] in code._imported]:
        del sys.modules[name]


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def plugin(greeting="'hello'", imports=""):
    return PLUGIN.format(greeting=greeting, imports=imports)


PACKAGE = {"pack/__init__.py": "", "pack/words.py": "HI = 'hello'", "pack/deep/__init__.py": ""} | {
    "pack/deep/greet.py": plugin("HI", "from ..words import HI"),
    "pack/table.txt": "data",
}


def test_a_file_is_shipped_with_the_siblings_that_it_imports(tmp_path):
    later = "def later():\n    import lazy_sibling\n    return __file__, 'table.txt'\n"
    write(tmp_path, {"greet.py": plugin("HI", "from sibling import HI"), "sibling.py": f"HI = 'hello'\n{later}"})
    write(tmp_path, {"lazy_sibling.py": "", "table.txt": "", "other.txt": "", "unrelated.py": "raise SystemExit"})
    found = Registry([tmp_path / "greet.py"])
    assert found.find("action", "Greet").greeting == "hello"
    assert found.files.keys() == {"greet", "sibling", "lazy_sibling"}
    assert found.files["sibling"].keys() == {"sibling.py", "table.txt"}


@pytest.mark.parametrize("given", ["pack", ".", "pack/deep/greet.py"])
def test_a_package_is_found_by_its_folder_its_project_or_one_of_its_files(tmp_path, given):
    write(tmp_path, PACKAGE | {"setup.py": "raise SystemExit", "tests/__init__.py": "raise SystemExit"})
    found = Registry([tmp_path / given])
    assert found.find("action", "Greet").greeting == "hello"
    assert found.files["pack"].keys() == PACKAGE.keys()


def test_a_pure_wheel_is_imported_without_installing(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "pack-1.0-py3-none-any.whl", "w") as wheel:
        for name, text in (PACKAGE | {"pack-1.0.dist-info/METADATA": "Name: pack"}).items():
            wheel.writestr(name, text)
    assert Registry([path]).find("action", "Greet").greeting == "hello"


def test_a_later_load_sees_an_edit_of_the_same_length_in_the_same_second(tmp_path):
    for greeting in ("one", "two"):
        write(tmp_path, {"greet.py": plugin(repr(greeting))})
        assert Registry([tmp_path / "greet.py"]).find("action", "Greet").greeting == greeting


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("broken.py", "x = 1\nraise ValueError('no')", "ValueError: no ({folder}/broken.py:2"),
        ("typo.py", "def (", "SyntaxError"),
        ("empty.py", "", "holds no plugin"),
        ("json.py", plugin(), "the name of a module that is in use"),
        ("fast-1-cp311-cp311-linux_x86_64.whl", "", "not a pure-Python wheel"),
        ("notes.txt", "", "cannot hold plugins"),
    ],
    ids=lambda value: value.split("\n")[0][:12],
)
def test_plugins_that_cannot_load_are_a_fault(tmp_path, name, text, expected):
    write(tmp_path, {name: text})
    (fault,) = Registry([tmp_path / name]).faults
    assert expected.format(folder=tmp_path) in str(fault)


def test_two_given_plugins_with_one_name_are_ambiguous(tmp_path):
    write(tmp_path, {"first.py": plugin(), "second.py": plugin()})
    with pytest.raises(HeadraceError, match="one in second and one in first"):
        Registry([tmp_path]).find("action", "Greet")


def test_a_given_plugin_beats_one_of_ours(tmp_path):
    write(tmp_path, {"mine.py": "import sample_plugins\nclass WordCount(sample_plugins.WordCount): pass"})
    assert Registry([tmp_path / "mine.py"]).find("sparkcompute", "WordCount").__module__ == "mine"


def test_one_broken_package_does_not_hide_the_others(monkeypatch):
    points = [EntryPoint("bad", "no_such_module", "g"), EntryPoint("one", "sample_plugins:WordCount", "g")]
    monkeypatch.setattr(registry, "entry_points", lambda group: points)
    found = Registry()
    assert found.find("sparkcompute", "WordCount").name == "WordCount"
    with pytest.raises(HeadraceError, match="no_such_module failed to load"):
        found.find("sparkcompute", "Other")
