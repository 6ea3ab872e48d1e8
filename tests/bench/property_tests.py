"""How much faster is a property test in process than on a warm Spark?

Run it from the checkout: python tests/bench/property_tests.py [PLUGIN ...]
"""

import sys
import time

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pipeline_api.testing import assert_rows_equal, records, run_plugin
from sample_plugins.orders import OrderCleaner, RawOrder
from sample_plugins.sessions import PageView, Sessionizer
from sample_plugins.words import Line, WordCount

PLUGINS = [(OrderCleaner, RawOrder), (Sessionizer, PageView), (WordCount, Line)]
EXAMPLES = 100
WARM_UP_EXAMPLES = 10


def timed_property(plugin, record_type, examples, real_spark):
    """Return the seconds that a whole Hypothesis test takes, generation included, and each example's output."""
    outputs = []

    @settings(max_examples=examples, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
    @given(st.lists(records(record_type), max_size=12))
    def run(rows):
        outputs.append(run_plugin(plugin, rows, real_spark=real_spark).output)

    start = time.perf_counter()
    run()
    return time.perf_counter() - start, outputs


def main(names):
    print(f"{EXAMPLES} examples   in process   warm Spark   ratio")
    for plugin, record_type in PLUGINS:
        if names and plugin.name not in names:
            continue
        for real_spark in (False, True):
            timed_property(plugin, record_type, WARM_UP_EXAMPLES, real_spark)
        fast, ours = timed_property(plugin, record_type, EXAMPLES, real_spark=False)
        slow, sparks = timed_property(plugin, record_type, EXAMPLES, real_spark=True)
        for first, second in zip(ours, sparks, strict=True):
            assert_rows_equal(first, second)
        print(f"{plugin.name:<14} {fast:8.2f} s {slow:10.1f} s {slow / fast:6.0f}x", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
