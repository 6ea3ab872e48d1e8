"""The SQL that users write."""

import sqlparse
from sqlparse import lexer, tokens


def statements(script: str) -> list[str]:
    """Cut a script at its semicolons, leaving out what holds only comments."""
    return [_without_semicolon(part) for part in sqlparse.split(script) if words(part)]


def words(statement: str) -> list[str]:
    """Return a statement's words and signs in upper case."""
    return [
        word.upper()
        for kind, text in lexer.tokenize(statement)  # type: ignore[no-untyped-call]
        # MariaDB runs what such a comment holds.
        if (kind not in tokens.Comment or text.startswith(("/*!", "/*M!"))) and text != ";"
        for word in text.split()
    ]


def _without_semicolon(statement: str) -> str:
    parts = list(lexer.tokenize(statement))  # type: ignore[no-untyped-call]
    while parts[-1][1] == ";" or parts[-1][0] in tokens.Whitespace or parts[-1][0] in tokens.Comment.Single:
        parts.pop()
    return "".join(text for _, text in parts)


def verbatim(sql: str) -> str:
    """Keep SQLAlchemy's `text` from reading a colon as a parameter."""
    return sql.replace(":", r"\:")
