"""Finding secrets, and keeping them out of everything that is shown or stored."""

import json
import os
import re
from collections.abc import Callable
from urllib.parse import quote

import attrs

from pipeline_api.errors import Fault
from pipeline_api.secret import MASK

_QUOTINGS: tuple[Callable[[str], str], ...] = (repr, json.dumps, json.JSONEncoder(ensure_ascii=False).encode)


def variable_for(name: str) -> str:
    return "HEADRACE_SECRET_" + re.sub(r"\W", "_", name).upper()


class Secrets:
    """The secrets that one pipeline has used so far."""

    def __init__(self) -> None:
        self._spellings: list[str] = []

    def look_up(self, name: str) -> str | None:
        value = os.environ.get(variable_for(name))
        self.add(value or "")
        return value

    def add(self, secret: str) -> None:
        # Logs are masked line by line, and a message that quotes a value may be quoted again on its way.
        spellings = {secret, quote(secret, safe=""), *secret.splitlines()}
        for _ in range(2):
            spellings |= {quoted(text)[1:-1] for text in spellings for quoted in _QUOTINGS}
        self._spellings = sorted(filter(str.strip, {*self._spellings, *spellings}), key=len, reverse=True)

    def mask(self, text: str) -> str:
        for spelling in self._spellings:
            text = text.replace(spelling, MASK)
        return text

    def mask_fault(self, fault: Fault) -> Fault:
        return attrs.evolve(fault, message=self.mask(fault.message), remedy=self.mask(fault.remedy))
