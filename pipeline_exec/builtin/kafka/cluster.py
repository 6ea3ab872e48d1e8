"""Opening Kafka clients, and wording what goes wrong with them."""

from __future__ import annotations

import contextlib
import re
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import attrs
from confluent_kafka import Consumer, KafkaError, KafkaException, Producer
from confluent_kafka.admin import AdminClient

from pipeline_api import PluginError
from pipeline_exec.builtin.kafka.connection import ClusterConfig

_CONSUMER = {
    # The client insists on a group, but never joins it or commits to it.
    "group.id": "headrace",
    "enable.auto.commit": False,
    "enable.partition.eof": True,
    "auto.offset.reset": "error",
    "isolation.level": "read_committed",
    "queued.max.messages.kbytes": 16_384,
    "fetch.queue.backoff.ms": 10,
    "fetch.wait.max.ms": 100,
}
# With Java's partitioner, a key goes to the same partition as it does from CDAP.
_PRODUCER = {"enable.idempotence": True, "partitioner": "murmur2_random", "queue.buffering.max.kbytes": 32_768}

_UNREACHABLE = (KafkaError._TRANSPORT, KafkaError._TIMED_OUT, KafkaError._MSG_TIMED_OUT, KafkaError._ALL_BROKERS_DOWN)
_CREATION_SECONDS = 2


@attrs.define
class Cluster:
    """The settings of one cluster, and the last trouble that its clients have reported."""

    settings: Mapping[str, str] = attrs.field(repr=False)
    timeout: float
    _trouble: KafkaError | None = attrs.field(default=None, init=False)

    @classmethod
    def of(cls, config: ClusterConfig) -> Cluster:
        return cls(config.settings(), config.timeout.total_seconds())

    def __str__(self) -> str:
        return f"Kafka at {self.settings['bootstrap.servers']}"

    @property
    def patience(self) -> float:
        """The seconds to wait once messages move, which must outlast the election of a new leader."""
        return 6 * self.timeout

    @contextlib.contextmanager
    def consumer(self) -> Iterator[Consumer]:
        consumer = self._open(Consumer, _CONSUMER)
        with contextlib.closing(consumer), self._explained(consumer):
            yield consumer

    @contextlib.contextmanager
    def producer(self, most_bytes: int | None = None) -> Iterator[Producer]:
        defaults = _PRODUCER | {"message.timeout.ms": int(self.patience * 1000)}
        producer = self._open(Producer, defaults, {"message.max.bytes": most_bytes} if most_bytes else {})
        try:
            with self._explained(producer):
                yield producer
        finally:
            # Closing would wait for messages that have already been given up.
            producer.purge()
            producer.close()

    def admin(self) -> AdminClient:
        admin: AdminClient = self._open(AdminClient, {})
        return admin

    def _open(self, kind: Callable[..., Any], defaults: Mapping[str, Any], fixed: Mapping[str, Any] = {}) -> Any:
        try:
            return kind({"log_level": 0, **defaults, **self.settings, **fixed, "error_cb": self._note})
        except KafkaException as error:
            raise PluginError(
                f"the Kafka client refuses its settings: {error.args[0].str()}",
                "Correct \"kafkaProperties\", which takes librdkafka's names rather than Java's, or the connection.",
            ) from None

    def _note(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._trouble = error

    @contextlib.contextmanager
    def _explained(self, client: Consumer | Producer) -> Iterator[None]:
        try:
            yield
        except KafkaException as raised:
            # The client reports the cause of a timeout only when it is polled.
            with contextlib.suppress(KafkaException):
                client.poll(0)
            raise self._failure(raised.args[0]) from None

    def _failure(self, error: KafkaError) -> PluginError:
        cause = self._trouble if self._trouble is not None and error.code() in _UNREACHABLE else error
        reason = re.sub(r" \(after \d+ms in state .*", "", cause.str())
        if cause.code() in (KafkaError._AUTHENTICATION, KafkaError.SASL_AUTHENTICATION_FAILED):
            return PluginError(f"{self} refuses the login: {reason}", "Check the user, the password and the mechanism.")
        if error.code() in _UNREACHABLE:
            return PluginError(
                f"{self} cannot be reached: {reason}",
                'Check the address, the security protocol and that the brokers run, or raise "timeout".',
            )
        return PluginError(f"{self} reports: {reason}", "Check the topic, and the user's rights to it.")

    def partitions(self, client: Consumer | Producer, topic: str) -> list[int]:
        """Return a topic's partitions. A producer's request creates the topic, if the brokers allow that."""
        start = time.monotonic()
        while True:
            found = client.list_topics(topic, timeout=self.timeout).topics[topic]
            if found.error is None:
                return sorted(found.partitions)
            is_missing = found.error.code() == KafkaError.UNKNOWN_TOPIC_OR_PART
            may_appear = (
                is_missing and isinstance(client, Producer)
            ) or found.error.code() == KafkaError.LEADER_NOT_AVAILABLE
            if may_appear and time.monotonic() - start < min(self.timeout, _CREATION_SECONDS):
                time.sleep(0.1)
            elif is_missing:
                raise PluginError(f'{self} has no topic "{topic}"', "Correct its name, or create it.")
            else:
                raise KafkaException(KafkaError(found.error.code(), f'the topic "{topic}": {found.error.str()}'))
