import datetime as dt
from decimal import Decimal

from hypothesis import given
from hypothesis import strategies as st

from pipeline_api.testing import check_plugin, records, run_plugin
from sample_plugins.orders import LatestOrders, Order, OrderCleaner, RawOrder

NOON = dt.datetime(2025, 3, 3, 12, tzinfo=dt.UTC)


def test_the_cleaner_keeps_the_laws_at_its_largest_setting():
    raw = records(RawOrder) | records(RawOrder, quantity=st.just(10_000))
    check_plugin(OrderCleaner, raw, properties={"maxQuantity": 10_000}, require="order_independent", max_examples=30)


def test_codes_are_tidied_and_the_total_is_exact():
    result = run_plugin(OrderCleaner(), [RawOrder(1, " c-1 ", "bolt", 3, Decimal("0.10"), NOON)])
    assert result.output == [Order(NOON, 1, "C-1", "BOLT", 3, Decimal("0.30"))]


@given(st.lists(records(RawOrder), max_size=8))
def test_every_order_is_either_clean_or_rejected(raw):
    result = run_plugin(OrderCleaner(), raw)
    handled = [order.id for order in result.output] + [error.record["Order ID"] for error in result.errors]
    assert sorted(handled) == sorted(order.id for order in raw)
    assert all(order.customer and order.sku and order.quantity > 0 <= order.total for order in result.output)


def test_the_sink_keeps_the_laws_and_a_rerun_changes_nothing():
    check_plugin(LatestOrders(), require=["idempotent", "order_independent"], max_examples=15)


@given(st.lists(records(Order), max_size=4), st.lists(records(Order), max_size=4))
def test_the_latest_order_of_each_customer_wins_across_runs(earlier, later):
    result = run_plugin(LatestOrders(), later, datasets=run_plugin(LatestOrders(), earlier).datasets)
    assert result.datasets["latest_orders"] == {order.customer: order for order in sorted(earlier + later)}


def test_the_sink_chooses_its_shuffle_partitions():
    assert run_plugin(LatestOrders, properties={"shufflePartitions": "9"}).spark_conf == {
        "spark.sql.shuffle.partitions": "9"
    }
