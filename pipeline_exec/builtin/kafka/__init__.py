"""Kafka topics, read and written with confluent-kafka."""

from pipeline_exec.builtin.kafka.sink import KafkaSink
from pipeline_exec.builtin.kafka.source import KafkaSource

__all__ = ["KafkaSink", "KafkaSource"]
