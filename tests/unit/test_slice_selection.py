"""Which slices a scrape exports."""

import random
from collections import Counter

import pytest

from exporter.domain.outcomes import DECLINED, FAIL, OUTCOMES, SUCCESS
from exporter.features.slices.models import OTHER_VALUE, SliceGroup
from exporter.features.slices.selection import select_slices

MAX_SAMPLES = 20_000
WINDOW_COUNT = 4
OUTCOME_WEIGHTS = (75, 3, 13, 4, 1, 4)


def draw_counts(rng, order_count, value_count):
    """Returns healthy counts by outcome index and value."""
    counts = [Counter() for _ in OUTCOMES]
    for outcome_index in rng.choices(range(len(OUTCOMES)), OUTCOME_WEIGHTS, k=order_count):
        counts[outcome_index][f"v{rng.randrange(value_count)}"] += 1
    return counts


def draw_fleet(channel_count, orders_per_channel):
    """Only the widest window has orders."""
    rng = random.Random(1)
    return {
        SliceGroup(f"c{channel_index}", dimension): [
            *(draw_counts(rng, 0, 1) for _ in range(WINDOW_COUNT - 1)),
            draw_counts(rng, orders_per_channel, value_count),
        ]
        for channel_index in range(channel_count)
        for dimension, value_count in {"merchant": 100_000, "issuer": 300, "method": 5, "country": 20}.items()
    }


def add_orders(groups, group, value, outcome_index, count):
    for counts in groups[group]:
        counts[outcome_index][value] += count


def count_samples(selection):
    return WINDOW_COUNT * sum(len(outcomes) for values in selection.values() for outcomes in values.values())


@pytest.mark.parametrize(("channel_count", "orders_per_channel"), [(40, 2000), (1000, 40)])
def test_small_failing_values_are_selected_within_the_limit(channel_count, orders_per_channel):
    groups = draw_fleet(channel_count, orders_per_channel)
    group = SliceGroup("c7", "merchant")
    add_orders(groups, group, "fails", FAIL, 4)
    add_orders(groups, group, "is_declined", DECLINED, 6)
    selection = select_slices(groups, MAX_SAMPLES)
    assert selection[group].keys() >= {"fails", "is_declined", OTHER_VALUE}
    assert MAX_SAMPLES * 0.9 < count_samples(selection) <= MAX_SAMPLES


def test_a_value_that_fails_once_on_each_channel_is_selected_on_every_channel_that_has_it():
    groups = draw_fleet(40, 500)
    for channel_index in range(10):
        add_orders(groups, SliceGroup(f"c{channel_index}", "merchant"), "new", FAIL, 1)
    add_orders(groups, SliceGroup("c10", "merchant"), "new", SUCCESS, 1)
    selection = select_slices(groups, MAX_SAMPLES)
    assert selection.keys() == groups.keys()
    assert {group.channel for group in groups if "new" in selection[group]} == {f"c{index}" for index in range(11)}


def test_large_values_that_are_slightly_worse_do_not_displace_a_small_one_that_is_down():
    groups = draw_fleet(1, 50_000)
    group = SliceGroup("c0", "merchant")
    for index in range(20):
        add_orders(groups, group, f"weak{index}", SUCCESS, 1000)
        add_orders(groups, group, f"weak{index}", DECLINED, 400)
    add_orders(groups, group, "down", FAIL, 5)
    assert "down" in select_slices(groups, 200)[group]


def test_the_selection_does_not_depend_on_the_order_of_the_counts():
    groups = draw_fleet(40, 300)
    reversed_groups = {
        group: [[dict(reversed(counts.items())) for counts in window] for window in windows]
        for group, windows in reversed(groups.items())
    }
    assert select_slices(reversed_groups, MAX_SAMPLES) == select_slices(groups, MAX_SAMPLES)
