from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from pipeline_api.testing import check_plugin, run_plugin
from sample_plugins.words import Line, Tally, WordCount


def test_word_count_keeps_the_laws():
    check_plugin(WordCount(), require="order_independent", max_examples=15)


@given(st.lists(st.lists(st.sampled_from(["weir", "Weir", "gate", "the", "पानी"]), max_size=5), max_size=5))
def test_counts_match_a_counter_and_the_most_frequent_come_first(lines):
    result = run_plugin(WordCount, [Line(", ".join(words)) for words in lines], properties={"stopWords": "The"})
    counts = Counter(word.lower() for words in lines for word in words if word != "the")
    assert result.output == [Tally(word, n) for word, n in sorted(counts.items(), key=lambda c: (-c[1], c[0]))]


def test_spellings_of_one_word_are_counted_together():
    lines = [Line("Straße STRASSE"), Line(None), Line("café cafe\u0301")]
    assert run_plugin(WordCount(), lines).output == [Tally("café", 2), Tally("strasse", 2)]
