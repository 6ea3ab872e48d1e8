"""Turning rows that a reader pushes into rows that Spark pulls."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable, Iterator
from typing import Any, Generic

from pipeline_api.plugins import OUT
from pipeline_api.records import Rejected

ROWS_A_HANDOVER = 512


class _NoLongerWanted(BaseException):
    """Ends `start_read` when nobody takes its rows. A reader's `except Exception` must not catch it."""


class Sender(Generic[OUT]):
    """Where a reader's task sends its rows."""

    def __init__(self) -> None:
        self._rows: list[Any] = []
        self._handovers: queue.Queue[list[Any] | None] = queue.Queue(1)
        self._is_wanted = True

    def send(self, record: OUT | Rejected) -> None:
        """Pass a row on. It waits while the next stages are behind, and ends the task if they have stopped."""
        if not self._is_wanted:
            raise _NoLongerWanted
        # A dict or a list is copied, because changing one and sending it again is a common habit.
        self._rows.append(record.copy() if type(record) in (dict, list) else record)  # type: ignore[union-attr]
        if len(self._rows) >= ROWS_A_HANDOVER:
            self._hand_over()

    def reject(self, record: object, message: str, code: int = 0) -> None:
        """Reject a row, or the raw text that it came from."""
        self.send(Rejected(record, message, code))

    def _hand_over(self) -> None:
        rows, self._rows = self._rows, []
        self._handovers.put(rows)


def pulled(produce: Callable[[Sender[Any]], None]) -> Iterator[list[Any]]:
    """Run `produce` in a thread, and yield what it sends. The thread has ended by the time that this has."""
    sender: Sender[Any] = Sender()
    failures: list[BaseException] = []

    def run() -> None:
        try:
            produce(sender)
            sender._hand_over()
        except BaseException as error:
            failures.append(error)
        sender._handovers.put(None)

    thread = threading.Thread(target=run, name="headrace-reader", daemon=True)
    thread.start()
    try:
        yield from iter(sender._handovers.get, None)
    finally:
        sender._is_wanted = False
        while thread.is_alive():
            if sender._handovers.full():
                sender._handovers.get()
            thread.join(0.01)
    if failures:
        raise failures[0]
