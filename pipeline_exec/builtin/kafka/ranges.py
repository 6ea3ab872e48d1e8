"""Which offsets a run reads, and fetching exactly those."""

from __future__ import annotations

import json
import time
from collections.abc import Iterator
from typing import Any

import attrs
from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from pipeline_api import Location, PluginError, SparkExecutionPluginContext
from pipeline_exec.builtin.kafka.cluster import Cluster
from pipeline_exec.builtin.kafka.source_config import EARLIEST, LATEST, SourceConfig

Position = dict[str, dict[str, int]]
"""By topic and partition, the next offset to read."""

_MESSAGES_A_BATCH = 8192


@attrs.frozen
class Range:
    """The offsets of one partition from `start`, and below `end`."""

    topic: str
    partition: int
    start: int
    end: int

    def __str__(self) -> str:
        return f'partition {self.partition} of "{self.topic}"'


def due_ranges(config: SourceConfig, context: SparkExecutionPluginContext) -> list[Range]:
    """Fix this run's ranges, and move the position to their ends."""
    before = _checked(context.get_position({})) if config.keep_position else {}
    if not before:
        _check_no_cdap_offsets(config.offset_dir)
    cluster = Cluster.of(config)
    with cluster.consumer() as consumer:
        logs = [log for topic in config.topic_names() for log in _logs(config, cluster, consumer, topic, before)]
    starts = {log: _start(config, log, before) for log in logs}
    _check_available(starts, before, context)
    ranges = [
        attrs.evolve(log, start=start, end=min(log.end, start + (config.max_number_records or log.end)))
        for log, start in starts.items()
    ]
    after = _moved(before, {due: due.end for due in ranges})
    if config.keep_position and after != before:
        context.set_position(after)
    return [due for due in ranges if due.start < due.end]


def _checked(position: Any) -> Position:
    def is_offsets(offsets: object) -> bool:
        return isinstance(offsets, dict) and all(
            key.isdecimal() and key == str(int(key)) and type(offset) is int and offset >= 0
            for key, offset in offsets.items()
        )

    if not (isinstance(position, dict) and all(map(is_offsets, position.values()))):
        raise PluginError(
            f"its position {json.dumps(position)} is not Kafka's offsets",
            'Set it to the next offset by topic and partition, such as {"orders": {"0": 17}}, or reset it.',
        )
    return position


def _check_no_cdap_offsets(folder: str) -> None:
    for name in Location.parse(folder).list() if folder else ():
        if name.endswith(".offsets.json"):
            raise PluginError(
                f"{folder} holds CDAP's offsets in {name}, which are not read",
                'Copy them to "initialPartitionOffsets", and remove "offsetDir".',
            )


def _logs(config: SourceConfig, cluster: Cluster, consumer: Consumer, topic: str, before: Position) -> Iterator[Range]:
    """Yield what the brokers hold of each partition that is read."""
    existing = cluster.partitions(consumer, topic)
    has = f'"{topic}" has the partitions 0 to {existing[-1]}'
    if strays := {*config.partitions, *config.initial_partition_offsets} - set(existing):
        raise PluginError(f"{has}, but the stage names {min(strays)}", "Correct the property.")
    if config.partition_count not in (None, len(existing)):
        raise PluginError(f'{has}, but "kafka.partitions" is {config.partition_count}', "Remove the property.")
    if strays := set(map(int, before.get(topic, ()))) - set(existing):
        raise PluginError(
            f"{has}, but the position names {min(strays)}",
            "If the topic was created anew, run `headrace positions reset`.",
        )
    for partition in sorted(set(config.partitions or existing)):
        yield Range(
            topic, partition, *consumer.get_watermark_offsets(TopicPartition(topic, partition), cluster.timeout)
        )


def _start(config: SourceConfig, log: Range, before: Position) -> int:
    default = config.default_initial_offset
    if log.topic in before and not config.partitions:
        # The partition is newer than the last run, so all that it ever held is due.
        default = 0
    initial = config.initial_partition_offsets.get(log.partition, default)
    offset = before.get(log.topic, {}).get(str(log.partition), initial)
    return {EARLIEST: log.start, LATEST: log.end}.get(offset, offset)


def _check_available(starts: dict[Range, int], before: Position, context: SparkExecutionPluginContext) -> None:
    for log, start in starts.items():
        if start > log.end:
            raise PluginError(
                f"{log} ends at offset {log.end}, but the stage is to read from {start}",
                "Correct that offset. If the topic was created anew, run `headrace positions reset`.",
            )
    if lost := [(log, start) for log, start in starts.items() if start < log.start]:
        (log, start), others = lost[0], f" (and {len(lost) - 1} more partitions)" * (len(lost) > 1)
        onward = json.dumps(_moved(before, {log: max(start, log.start) for log, start in starts.items()}))
        raise PluginError(
            f"{log}{others} has lost the offsets {start} to {log.start - 1}, which were deleted before they were read",
            "To go on without them, run `headrace positions set` for "
            f'"{context.pipeline_name}" and "{context.stage_name}" with \'{onward}\'.',
        )


def _moved(position: Position, offsets: dict[Range, int]) -> Position:
    moved = {topic: dict(partitions) for topic, partitions in position.items()}
    for log, offset in offsets.items():
        moved.setdefault(log.topic, {})[str(log.partition)] = offset
    return moved


def fetched(cluster: Cluster, due: Range) -> Iterator[list[Message]]:
    """Yield a range's messages in batches. Compaction and transactions leave offsets that have none."""
    with cluster.consumer() as consumer:
        consumer.assign([TopicPartition(due.topic, due.partition, due.start)])
        reached, deadline = due.start, time.monotonic() + cluster.patience
        while reached < due.end:
            # `consume` alone would wait until it had a whole batch.
            first = consumer.poll(0.2)
            events = [] if first is None else [first, *consumer.consume(_MESSAGES_A_BATCH - 1, 0)]
            messages, now_reached = _within(due, events, reached)
            if messages:
                yield messages
            if now_reached > reached:
                reached, deadline = now_reached, time.monotonic() + cluster.patience
            elif time.monotonic() > deadline:
                raise KafkaException(KafkaError(KafkaError._TIMED_OUT, f"{due} gives nothing from offset {reached}"))


def _within(due: Range, events: list[Any], reached: int) -> tuple[list[Message], int]:
    """Return the messages in the range, and the offset below which none is still to come."""
    messages = []
    for event in events:
        if (error := event.error()) is None:
            if event.offset() < due.end:
                messages.append(event)
            reached = event.offset() + 1
        elif error.code() == KafkaError._PARTITION_EOF:
            reached = max(reached, event.offset())
        elif error.code() == KafkaError._AUTO_OFFSET_RESET:
            raise PluginError(f"{due} lost offset {reached} while it was read", "Run again, to see what is left.")
        else:
            raise KafkaException(error)
        if reached >= due.end:
            break
    return messages, reached
