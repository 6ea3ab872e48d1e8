from tests.builtin.kafka.broker import broker

__all__ = ["broker"]
