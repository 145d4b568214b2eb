"""Simulates channels, and evaluates payrate's rules and the two other rules on them."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache

from bench.fleet.alerts import Alert, ChannelAlerts, Rule
from bench.fleet.burn_rate import evaluate_burn_rate_rule
from bench.fleet.model import ChannelModel
from bench.fleet.scrapes import SimulatedScrapes
from bench.fleet.traffic import simulate_traffic
from exporter.config.schema import Config
from exporter.features.backtest.alert_episodes import AlertEpisode, build_episode, merge_episodes
from exporter.features.backtest.engine import PAYMENT_RULE_FILES, evaluate_rules
from exporter.features.backtest.reference_rule import evaluate_reference_rule
from exporter.features.backtest.rule_groups import build_rule_groups
from exporter.features.backtest.scrapes import Timeline
from exporter.features.backtest.screening import GroupInterpreter, predict_alerts
from exporter.generate.rules import render_rule_files


def evaluate_channels(
    models: Sequence[ChannelModel], file_names: tuple[str, ...] = PAYMENT_RULE_FILES, *, is_screen_only: bool = False
) -> list[ChannelAlerts]:
    """Holds the scrapes of all `models` in memory, because they share promtool's runs."""
    # It starts at 0, so that the times of episodes are those of the models.
    timeline = Timeline([(0, max(model.duration_seconds for model in models))])
    alerts_by_channel: dict[str, ChannelAlerts] = {}
    all_scrapes = []
    for index, model in enumerate(models):
        channel = f"channel{index}"
        traffic = simulate_traffic(model, channel)
        scrapes = SimulatedScrapes(model, traffic)
        all_scrapes.append(scrapes)
        pages = {
            Rule.PAYRATE: [],
            Rule.PLAIN: list(map(_convert_episode, evaluate_reference_rule(scrapes, timeline))),
            Rule.BURN_RATE: [Alert(*times, Rule.BURN_RATE) for times in evaluate_burn_rate_rule(model, traffic)],
        }
        alerts_by_channel[channel] = ChannelAlerts(model, pages, warnings=[])

    if is_screen_only:
        episodes = merge_episodes(_screen_channels(all_scrapes, timeline, file_names))
    else:
        episodes = evaluate_rules(all_scrapes, timeline, Config(), file_names)
    for episode in episodes:
        alerts = alerts_by_channel[episode.channel]
        destination = alerts.pages[Rule.PAYRATE] if episode.severity == "critical" else alerts.warnings
        destination.append(_convert_episode(episode))
    return list(alerts_by_channel.values())


def _convert_episode(episode: AlertEpisode) -> Alert:
    return Alert(episode.start, episode.end, episode.alert, episode.subchannel)


@cache
def _create_interpreters(file_names: tuple[str, ...]) -> list[GroupInterpreter]:
    return list(map(GroupInterpreter, build_rule_groups(render_rule_files(Config()), file_names)))


def _screen_channels(
    all_scrapes: Iterable[SimulatedScrapes], timeline: Timeline, file_names: tuple[str, ...]
) -> Iterator[AlertEpisode]:
    interpreters = _create_interpreters(file_names)
    for scrapes in all_scrapes:
        for labels, tick_ranges in predict_alerts(scrapes, interpreters).items():
            yield from (build_episode(timeline, dict(labels), ticks) for ticks in tick_ranges)
