"""Generates the events of simulated channels and of their incidents."""

import math
import random
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from exporter.domain.durations import DAY, MINUTE
from exporter.domain.events import Event

_CYCLE_SECONDS = 15 * MINUTE  # the incidents repeat with this period
_DAILY_VOLUME_AMPLITUDE = 0.2
_VOLUME_JITTER_RANGE = (0.7, 1.3)
_ORDER_ID_BITS = 64
_DUPLICATE_PROBABILITY = 0.05
_DUPLICATE_DELAY_SECONDS = 15
# A repeated value is chosen more often.
_FAILURE_REASONS = ("BANK_ERROR", "BANK_ERROR", "SYSTEM_ERROR", "GATEWAY_TIMEOUT")
_DECLINE_STATUSES = ("declined", "declined", "TRADE_CLOSED")


class SimulatedChannel(NamedTuple):
    name: str
    owner: str
    orders_per_second: float
    success_ratio: float  # of the orders that are not declined
    decline_ratio: float
    subchannels: tuple[str, ...] = ()
    backups: tuple[str, ...] = ()
    pending_seconds: int = 0

    def compute_order_rate(self, timestamp: int) -> float:
        """Returns the orders per second, which vary with the time of day."""
        return self.orders_per_second * (1 + _DAILY_VOLUME_AMPLITUDE * math.sin(math.tau * timestamp / DAY))


class SimulatedIncident(NamedTuple):
    channel_name: str
    start_offset_seconds: int  # from the start of the cycle
    end_offset_seconds: int
    affected_ratio: float  # of the channel's orders, which get `status`
    status: str
    start_message: str
    end_message: str | None = None


CHANNELS = (
    SimulatedChannel("alipay_online", "wallets", 14, 0.98, 0.04, backups=("wechat_pay", "unionpay")),
    SimulatedChannel("wechat_pay", "wallets", 11, 0.985, 0.04, backups=("alipay_online",)),
    SimulatedChannel("apple_pay", "wallets", 2, 0.99, 0.03),
    SimulatedChannel("paypal", "wallets", 1.5, 0.975, 0.07),
    SimulatedChannel("unionpay", "cards", 6, 0.97, 0.08, ("icbc", "ccb", "abc", "cmb")),
    SimulatedChannel("stripe_cards", "cards", 10, 0.98, 0.11, ("visa", "mastercard", "amex"), ("adyen_cards",)),
    SimulatedChannel("adyen_cards", "cards", 3, 0.975, 0.12, backups=("stripe_cards",)),
    SimulatedChannel("razorpay_upi", "banks", 2, 0.78, 0.06),
    SimulatedChannel("pix", "banks", 5, 0.99, 0.02, pending_seconds=4),
    SimulatedChannel("ideal", "banks", 0.8, 0.98, 0.05, pending_seconds=20),
    SimulatedChannel("sepa_transfer", "banks", 0.1, 0.99, 0.02),
    SimulatedChannel("gift_card", "wallets", 0.02, 0.99, 0.1),
)
_INCIDENTS = (
    SimulatedIncident(
        "stripe_cards",
        start_offset_seconds=5,
        end_offset_seconds=17,
        affected_ratio=0.9,
        status="PAY_FAIL",
        start_message="stripe_cards fails for 12 s. That is a transient spike, so no alert will fire.",
    ),
    SimulatedIncident(
        "paypal",
        start_offset_seconds=15,
        end_offset_seconds=75,
        affected_ratio=0.05,
        status="RISK_REVIEW",
        start_message="paypal starts to send a new status code. Expect a NOTICE.",
    ),
    SimulatedIncident(
        "alipay_online",
        start_offset_seconds=35,
        end_offset_seconds=240,
        affected_ratio=0.45,
        status="PAY_FAIL",
        start_message="alipay_online falls from 98% to 54%. "
        "Expect a PAGE in 45 s, then the link to a proposed failover.\n"
        "The simulated traffic follows /api/v1/weights, so approving the failover reroutes the orders.",
        end_message="alipay_online is healthy again. "
        "If you drained it, restore it on the failover page: 5%, 25%, 100%.",
    ),
    SimulatedIncident(
        "pix",
        start_offset_seconds=360,
        end_offset_seconds=660,
        affected_ratio=1,
        status="PROCESSING",
        start_message="pix orders stay pending, and none fails. Expect a PAGE in 2 minutes.",
    ),
)


class TrafficGenerator:
    """The first cycle of incidents begins at `start_time`. All channels are healthy before it."""

    def __init__(self, start_time: int, channels: Sequence[SimulatedChannel] = CHANNELS) -> None:
        self.start_time = start_time
        self.channels = channels
        # By channel name, the ratio of its orders that it gets. Its first backup gets the rest.
        self.routed_ratios: dict[str, float] = {}
        self._channels_by_name = {channel.name: channel for channel in channels}
        self._random = random.Random()
        self._scheduled_events: defaultdict[int, list[Event]] = defaultdict(list)  # by the time of sending

    def list_messages(self, timestamp: int) -> list[str]:
        """Returns the messages of the incidents that start or end at `timestamp`."""
        offset_seconds = self._get_cycle_offset(timestamp)
        messages = []
        for incident in _INCIDENTS:
            if offset_seconds == incident.start_offset_seconds:
                messages.append(incident.start_message)
            elif offset_seconds == incident.end_offset_seconds and incident.end_message:
                messages.append(incident.end_message)
        return messages

    def generate_events(self, timestamp: int) -> list[Event]:
        """Returns the events to send at `timestamp`. It must be called for consecutive seconds."""
        incidents_by_channel = self._get_active_incidents(timestamp)
        for requested_channel in self.channels:
            for _ in range(self._sample_order_count(requested_channel, timestamp)):
                channel = self._route_order(requested_channel)
                self._schedule_order(channel, timestamp, incidents_by_channel.get(channel.name))
        return self._scheduled_events.pop(timestamp, [])

    def _get_cycle_offset(self, timestamp: int) -> int | None:
        if timestamp < self.start_time:
            return None
        return (timestamp - self.start_time) % _CYCLE_SECONDS

    def _get_active_incidents(self, timestamp: int) -> dict[str, SimulatedIncident]:
        offset_seconds = self._get_cycle_offset(timestamp)
        if offset_seconds is None:
            return {}
        return {
            incident.channel_name: incident
            for incident in _INCIDENTS
            if incident.start_offset_seconds <= offset_seconds < incident.end_offset_seconds
        }

    def _sample_order_count(self, channel: SimulatedChannel, timestamp: int) -> int:
        """Rounds stochastically, so that a channel with less than one order per second still has orders."""
        order_rate = channel.compute_order_rate(timestamp) * self._random.uniform(*_VOLUME_JITTER_RANGE)
        return int(order_rate + self._random.random())

    def _route_order(self, channel: SimulatedChannel) -> SimulatedChannel:
        if not channel.backups or self._random.random() < self.routed_ratios.get(channel.name, 1):
            return channel
        return self._channels_by_name[channel.backups[0]]

    def _schedule_order(self, channel: SimulatedChannel, timestamp: int, incident: SimulatedIncident | None) -> None:
        order_id = f"{self._random.getrandbits(_ORDER_ID_BITS):016X}"
        subchannel = self._random.choice(channel.subchannels) if channel.subchannels else None
        if channel.pending_seconds:
            pending_event = Event(order_id, channel.name, "PROCESSING", subchannel, time=timestamp)
            self._scheduled_events[timestamp].append(pending_event)

        status, reason = self._sample_result(channel, incident)
        result_time = timestamp + channel.pending_seconds
        result_event = Event(order_id, channel.name, status, subchannel, reason, time=result_time)
        self._scheduled_events[result_time].append(result_event)
        if self._random.random() < _DUPLICATE_PROBABILITY:
            self._scheduled_events[result_time + _DUPLICATE_DELAY_SECONDS].append(result_event)

    def _sample_result(self, channel: SimulatedChannel, incident: SimulatedIncident | None) -> tuple[str, str | None]:
        """Returns a status and a failure reason."""
        if incident and self._random.random() < incident.affected_ratio:
            return incident.status, "GATEWAY_TIMEOUT"
        if self._random.random() < channel.decline_ratio:
            return self._random.choice(_DECLINE_STATUSES), None
        if self._random.random() < channel.success_ratio:
            return "TRADE_SUCCESS", None
        return "PAY_FAIL", self._random.choice(_FAILURE_REASONS)
