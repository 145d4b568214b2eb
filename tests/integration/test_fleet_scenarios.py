"""Evaluates the shipped rules on one seeded run of each scenario of the fleet simulator."""

import pytest

from bench.fleet.alerts import Rule
from bench.fleet.evaluation import evaluate_channels
from bench.fleet.scenarios import SCENARIOS

pytestmark = [pytest.mark.integration, pytest.mark.xdist_group("fleet scenarios")]

SEED = 1


@pytest.fixture(scope="module")
def alerts_by_scenario():
    models = [scenario.build_model(SEED) for scenario in SCENARIOS.values()]
    return dict(zip(SCENARIOS, evaluate_channels(models), strict=True))


@pytest.mark.parametrize("name", [name for name, scenario in SCENARIOS.items() if not scenario.expected_page])
def test_a_healthy_channel_does_not_page(alerts_by_scenario, name):
    assert alerts_by_scenario[name].pages[Rule.PAYRATE] == []


@pytest.mark.parametrize("name", [name for name, scenario in SCENARIOS.items() if scenario.expected_page])
def test_an_incident_pages_once_and_in_time(alerts_by_scenario, name):
    alerts = alerts_by_scenario[name]
    expected_page = SCENARIOS[name].expected_page
    assert [page.name for page in alerts.pages[Rule.PAYRATE]] == [expected_page.name]
    [page] = alerts.pages[Rule.PAYRATE]
    assert 0 < page.start - alerts.incident_start <= expected_page.max_delay_seconds


@pytest.mark.parametrize("name", [name for name in SCENARIOS if name.startswith("First day: steady")])
def test_a_steady_low_ratio_on_the_first_day_gets_a_warning(alerts_by_scenario, name):
    assert "PaymentThresholdUnset" in [warning.name for warning in alerts_by_scenario[name].warnings]
