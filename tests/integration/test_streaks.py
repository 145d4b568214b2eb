"""The consecutive successes or failures of a low-volume series."""

import pytest

from tests.support.harness import START_TIME, make_event


def scrape_streaks(harness, subchannel=""):
    return {
        labels["outcome"]: count
        for labels, count in harness.scrape_metrics().find_all("payrate_streak_orders", subchannel=subchannel)
    }


@pytest.mark.parametrize(
    ("success_ages", "failure_ages", "expected"),
    [
        ([], [3000, 20, 20], {"fail": 3}),
        ([500], [3000, 500, 400, 1], {"fail": 2}),
        ([3000, 9, 8], [10], {"success": 2}),
        ([10], [10], {}),
        ([-30], [10], {"fail": 1}),
        ([], [], {}),
        ([], [1] * 99, {"fail": 99}),
        ([299], [1] * 99, {}),
    ],
)
def test_a_streak_counts_the_results_after_the_last_opposite_result(harness, success_ages, failure_ages, expected):
    statuses_and_ages = [("declined", 5)]
    statuses_and_ages += [("success", age) for age in success_ages]
    statuses_and_ages += [("fail", age) for age in failure_ages]
    events = [
        make_event(order_id, status, START_TIME - age, subchannel="s")
        for order_id, (status, age) in enumerate(statuses_and_ages)
    ]
    harness.send_events(*events)
    assert scrape_streaks(harness) == scrape_streaks(harness, "s") == expected


def test_a_streak_excludes_expired_orders_before_they_are_deleted(harness):
    harness.send_events(make_event(1, "fail"))
    harness.now += 3660
    assert scrape_streaks(harness) == {}
