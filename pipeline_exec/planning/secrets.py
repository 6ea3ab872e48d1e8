"""Finding secrets, and keeping them out of everything that is shown or stored."""

import json
import os
import re
from urllib.parse import quote

import attrs

from pipeline_api.errors import Fault
from pipeline_api.secret import MASK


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
        # Messages quote values as Python, JSON or a URL would, and logs are masked line by line.
        quoted = (repr(secret)[1:-1], json.dumps(secret)[1:-1], json.dumps(secret, ensure_ascii=False)[1:-1])
        spellings = {*self._spellings, secret, *quoted, quote(secret, safe=""), *secret.splitlines()}
        self._spellings = sorted(filter(str.strip, spellings), key=len, reverse=True)

    def mask(self, text: str) -> str:
        for spelling in self._spellings:
            text = text.replace(spelling, MASK)
        return text

    def mask_fault(self, fault: Fault) -> Fault:
        return attrs.evolve(fault, message=self.mask(fault.message), remedy=self.mask(fault.remedy))
