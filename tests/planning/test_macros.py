import datetime as dt

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline_api import HeadraceError
from pipeline_exec.planning.macros import Expansion, logical_start_time
from pipeline_exec.planning.secrets import Secrets

START = dt.datetime(2025, 3, 1, 2, 30, tzinfo=dt.UTC)


def expansion(**arguments):
    return Expansion(arguments, START, dt.UTC, Secrets())


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("${ a }-${a}", "1-1"),
        ("${key${a}}", "nested"),
        ("${chain}", "<1>"),
        ('{"json": {"stays": ${a}}} $a {a}', '{"json": {"stays": 1}} $a {a}'),
        ("C:\\${a}", "C:\\1"),
        ("${logicalStartTime()}", "1740796200000"),
        ("${logicalStartTime(yyyy-MM-dd,1d)}", "2025-02-28"),
        ("${logicalStartTime(yyyy-MM-dd'T'HH:mm,1d-4h+30m)}", "2025-02-28T06:00"),
        ("${logicalStartTime(dd HH,-${a}d,America/Lima)}", "01 21"),
        ({"list": ["${a}", 2]}, {"list": ["1", 2]}),
    ],
)
def test_macros_expand(text, expected):
    assert expansion(a="1", key1="nested", chain="<${a}>").expand(text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("${a", "never closed"),
        ("${}", "is empty"),
        ("${secure(x}", "never closed"),
        ("${now()}", "no macro function now"),
        ("${logicalStartTime(yyyy,soon)}", "not an offset"),
        ("${loop}", "limit of 10 levels"),
        ("${" * 100_000, "limit of 10 levels"),
    ],
    ids=lambda text: text[:20],
)
def test_a_malformed_macro_is_refused(text, expected):
    with pytest.raises(HeadraceError, match=expected):
        expansion(loop="${loop}").expand(text)


def test_ten_levels_expand_and_eleven_do_not():
    chain = {f"a{level}": f"${{a{level + 1}}}" for level in range(10)} | {"a10": "end"}
    assert expansion(**chain).expand("${a1}") == "end"
    with pytest.raises(HeadraceError, match="10 levels"):
        expansion(**chain).expand("${a0}")


def test_an_explosion_of_macros_is_refused():
    bomb = {f"a{level}": f"${{a{level + 1}}}" * 100 for level in range(9)} | {"a9": "x"}
    with pytest.raises(HeadraceError, match="limit of 32 MiB"):
        expansion(**bomb).expand("${a0}")


def test_every_macro_without_a_value_is_listed():
    macros = expansion()
    assert macros.expand("${a}/${b${c}}/${secure(db.key)}") is None
    assert [missing.remedy for missing in macros.missing] == [
        "Pass --arg a=VALUE.",
        "Pass --arg c=VALUE.",
        "Run `headrace secrets set db.key`, or set HEADRACE_SECRET_DB_KEY.",
    ]


def test_a_secret_is_text_and_is_masked_however_it_is_quoted(monkeypatch):
    monkeypatch.setenv("HEADRACE_SECRET_KEY", password := 'p"${a}\\é')
    secrets = Secrets()
    assert Expansion({}, START, dt.UTC, secrets).expand("${secure(key)}") == password
    assert secrets.mask(f"{password} {password!r}") == "******** '********'"


@given(st.text().filter(lambda text: "${" not in text))
def test_an_argument_without_macros_arrives_unchanged(text):
    assert expansion(a=text).expand("[${a}]") == f"[{text}]"


@pytest.mark.parametrize(
    "text", ["1740796200000", "2025-03-01T02:30:00Z", "2025-03-01 03:30+01:00", "2025-03-01T02:30"]
)
def test_the_logical_start_time_is_an_argument(text):
    assert logical_start_time({"logical.start.time": text}, dt.UTC) == START
