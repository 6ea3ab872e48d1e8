"""The column-list spelling of a schema: `id long not null, price decimal(10,2), tags array<string>`."""

import re

from pipeline_api.errors import suggest
from pipeline_api.schema.model import Field, FieldType, Kind, Schema, SchemaError

MAX_NESTING = 32

_TOKEN = re.compile(r"`(?:[^`]|``)*`|\"[^\"]*\"|'[^']*'|[^\s,:<>()]+|\S")
_KINDS = {kind.value: kind for kind in Kind} | {
    "bigint": Kind.LONG,
    "binary": Kind.BYTES,
    "bool": Kind.BOOLEAN,
    "datetime": Kind.TIMESTAMP,
    "integer": Kind.INT,
    "numeric": Kind.DECIMAL,
    "str": Kind.STRING,
    "struct": Kind.RECORD,
    "text": Kind.STRING,
    "varchar": Kind.STRING,
}


def check_nesting(depth: int) -> None:
    if depth > MAX_NESTING:
        raise SchemaError(f"the schema nests deeper than the limit of {MAX_NESTING} levels", "Flatten it.")


def parse(text: str) -> Schema:
    parser = _Parser(text)
    schema = parser.schema(0)
    if parser.peek():
        raise parser.expected('"," or the end')
    return schema


class _Parser:
    def __init__(self, text: str) -> None:
        self._tokens: list[str] = _TOKEN.findall(text)
        self._index = 0

    def peek(self) -> str:
        return self._tokens[self._index] if self._index < len(self._tokens) else ""

    def expected(self, what: str) -> SchemaError:
        found = f'"{self.peek()}"' if self.peek() else "the end"
        before = " ".join(self._tokens[max(0, self._index - 3) : self._index])
        return SchemaError(
            f"expected {what} but found {found}" + (f' after "{before}"' if before else ""),
            'Write columns like "id long not null, `unit price` decimal(10,2)".',
        )

    def schema(self, depth: int) -> Schema:
        fields = [self._field(depth)]
        while self._accept(",") and self.peek():
            fields.append(self._field(depth))
        return Schema(fields)

    def _accept(self, word: str) -> bool:
        found = self.peek().lower() == word
        self._index += found
        return found

    def _require(self, word: str) -> None:
        if not self._accept(word):
            raise self.expected(f'"{word}"')

    def _word(self, what: str) -> str:
        token = self.peek()
        if token in ("", *",:<>()"):
            raise self.expected(what)
        self._index += 1
        quote = token[0]
        if len(token) > 1 and quote in "`\"'" and token[-1] == quote:
            return token[1:-1].replace(quote * 2, quote)
        return token

    def _number(self) -> int:
        if not re.fullmatch(r"[0-9]{1,3}", self.peek()):
            raise self.expected("a number of digits")
        return int(self._word("a number"))

    def _field(self, depth: int) -> Field:
        name = self._word("a column name")
        self._accept(":")
        return Field(name, self._type(depth))

    def _type(self, depth: int) -> FieldType:
        check_nesting(depth)
        word = self._word("a type")
        if word.lower() not in _KINDS:
            raise SchemaError(
                f'"{word}" is not a type',
                suggest(word, map(str, Kind), "types") + " A name with spaces goes in `backticks`.",
            )
        type_ = self._details(_KINDS[word.lower()], depth + 1)
        required = self._accept("not")
        if required:
            self._require("null")
        else:
            self._accept("null")
        return type_.with_nullable(not required)

    def _details(self, kind: Kind, depth: int) -> FieldType:
        if kind in (Kind.DECIMAL, Kind.ENUM):
            self._require("(")
            if kind is Kind.DECIMAL:
                type_ = FieldType.decimal(self._number(), self._number() if self._accept(",") else 0)
            else:
                symbols = [self._word("a symbol")]
                while self._accept(","):
                    symbols.append(self._word("a symbol"))
                type_ = FieldType(kind, symbols=tuple(symbols))
            self._require(")")
            return type_
        if kind not in (Kind.ARRAY, Kind.MAP, Kind.RECORD):
            return FieldType(kind)
        self._require("<")
        if kind is Kind.ARRAY:
            type_ = FieldType.array(self._type(depth))
        elif kind is Kind.MAP:
            keys = self._type(depth)
            self._require(",")
            type_ = FieldType.map(keys, self._type(depth))
        else:
            type_ = self.schema(depth).as_type()
        self._require(">")
        return type_
