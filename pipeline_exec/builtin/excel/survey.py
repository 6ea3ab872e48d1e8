"""What calamine does not tell about an xlsx sheet: how far it reaches, its totals, and its unusable cells.

It reads an error value, and a formula that was never calculated, as an empty cell. It also allocates the whole
rectangle around the cells at once, so one stray cell in a far corner would exhaust the memory.
"""

from __future__ import annotations

import posixpath
import re
from collections import defaultdict
from xml.etree import ElementTree
from xml.parsers import expat
from zipfile import ZipFile

import attrs

from pipeline_exec.builtin.excel.addresses import column_index

WORKBOOK_PART = "xl/workbook.xml"

_RANGE_SUM = re.compile(r"(?:SUM\(|SUBTOTAL\(\d+,)\$?([A-Z]{1,3})\$?\d+:\$?\1\$?(\d{1,7})\)", re.IGNORECASE)
# As in the total row of an Excel table.
_TABLE_SUM = re.compile(r"SUBTOTAL\(109,\w*\[[^][@]+\]\)", re.IGNORECASE)


@attrs.frozen
class Unusable:
    """A cell that is neither empty nor a value."""

    error: str | None
    """Such as `#N/A`, or None for a formula with no stored result."""

    def __str__(self) -> str:
        return self.error or "=?"


class Survey:
    """One pass over a sheet's XML."""

    def __init__(self, archive: ZipFile, sheet: str) -> None:
        self.unusable: defaultdict[int, dict[int, Unusable]] = defaultdict(dict)
        """By row, then by column."""
        self.summing_rows: set[int] = set()
        """The numbers, from 1, of the rows with a formula that adds up the cells above it."""
        self.height = self.width = 0
        self._row = self._column = -1
        self._cell_type = self._text = ""
        self._has_formula = self._has_value = False
        parser = expat.ParserCreate(namespace_separator=" ")
        parser.buffer_text = True
        parser.StartElementHandler, parser.EndElementHandler = self._start, self._end
        parser.CharacterDataHandler = self._characters
        with archive.open(_part_of(archive, sheet)) as stream:
            parser.ParseFile(stream)

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        self._text = ""
        match tag.rpartition(" ")[2]:
            case "c":
                letters = attributes.get("r", "").rstrip("0123456789")
                self._column = column_index(letters) if letters else self._column + 1
                self._cell_type = attributes.get("t", "n")
                self._has_formula = self._has_value = False
            case "f":
                self._has_formula = True
            case "row":
                self._row, self._column = int(attributes.get("r", self._row + 2)) - 1, -1

    def _characters(self, text: str) -> None:
        self._text += text

    def _end(self, tag: str) -> None:
        match tag.rpartition(" ")[2]:
            case "f" if self._sums_its_column(self._text):
                self.summing_rows.add(self._row + 1)
            case "v" | "is":
                self._has_value = bool(self._text) or self._cell_type in ("str", "inlineStr")
                if self._cell_type == "e" and self._text:
                    self.unusable[self._row][self._column] = Unusable(self._text)
            case "c" if self._has_value or self._has_formula:
                self.height, self.width = max(self.height, self._row + 1), max(self.width, self._column + 1)
                if not self._has_value:
                    self.unusable[self._row][self._column] = Unusable(None)

    def _sums_its_column(self, formula: str) -> bool:
        if match := _RANGE_SUM.fullmatch(formula):
            return column_index(match[1]) == self._column and int(match[2]) <= self._row
        return bool(_TABLE_SUM.fullmatch(formula))


def _part_of(archive: ZipFile, sheet: str) -> str:
    sheets = ElementTree.fromstring(archive.read(WORKBOOK_PART)).iterfind(".//{*}sheet")
    (link,) = (value for s in sheets if s.get("name") == sheet for key, value in s.items() if key.endswith("}id"))
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    (target,) = (entry.attrib["Target"] for entry in links if entry.get("Id") == link)
    return posixpath.normpath(posixpath.join("/xl", target)).lstrip("/")
