import asyncio
import json
import re
import subprocess
import time

import pytest
from prometheus_client.openmetrics.parser import text_string_to_metric_families as open_metrics

from exporter.config.loader import ConfigError
from exporter.config.owners import DingTalkBot, FeishuBot, WeComBot
from exporter.config.schema import Config
from exporter.features.chat.notifications import parse_notifications
from exporter.features.chat.outbox import Clock
from exporter.features.chat.relay import ChatRelay
from exporter.generate.alert_messages import Message
from exporter.generate.alertmanager import build_alertmanager_config
from exporter.generate.checks import collect_warnings
from exporter.generate.files import write_stack_configs
from tests.support.harness import load_config_text
from tests.support.http_client import send_request
from tests.support.mock_chat_bot import SECRET, TOKEN, MockChatBot
from tests.support.mock_http import MockHttpServer
from tests.support.polling import wait_until
from tests.support.ports import find_free_port
from tests.support.samples import Samples
from tests.support.servers import Alertmanager, Redis

BOT_CLASSES = frozendict(dingtalk=DingTalkBot, feishu=FeishuBot, wecom=WeComBot)
STATUS_PAGE_URL = "http://pay.test"
DEGRADED_ALERT = "PaymentChannelDegraded"
START_TIME = 1_700_000_000
NOTIFICATION_COUNTER = "payrate_chat_notifications_total"
parametrize_vendors = pytest.mark.parametrize("vendor", list(BOT_CLASSES))


def build_alert(
    channel="c", status="firing", name=DEGRADED_ALERT, severity="critical", failure_count=70, **annotations
):
    return {
        "status": status,
        "labels": {"alertname": name, "channel": channel, "severity": severity, "owner": "o"},
        "annotations": {
            "summary": f"Payments through {channel} are failing",
            "description": f"Last 1m: {failure_count} of 1000 orders failed, a success rate of 30.0%.",
            "evidence_url": f"{STATUS_PAGE_URL}/channel?name={channel.encode().hex()}&x=1",
            "runbook_url": f"{STATUS_PAGE_URL}/runbooks/{name}.md",
            **annotations,
        },
        "startsAt": "2027-01-04T02:00:00.123456789Z",
        "endsAt": "2027-01-04T02:10:00Z" if status == "resolved" else "0001-01-01T00:00:00Z",
    }


class RelayHarness:
    """A relay and a mock chat bot, with a clock that advances only when the relay sleeps or the test sets `now`."""

    def __init__(self, exit_stack, vendor, **settings):
        self.now = START_TIME
        self.server = exit_stack.enter_context(MockChatBot(vendor, self.get_time, settings.get("keyword", "")))
        self.bot = BOT_CLASSES[vendor](**self.server.settings | settings)
        self.texts = self.server.texts
        self.config = Config()
        self.relay = ChatRelay(Clock(self.get_time, self.get_time, self.advance_clock))
        self.runner = exit_stack.enter_context(asyncio.Runner())
        relay_context = self.relay.run_session()
        self.runner.run(relay_context.__aenter__())
        exit_stack.callback(lambda: self.runner.run(relay_context.__aexit__(None, None, None)))

    def get_time(self):
        return self.now

    async def advance_clock(self, seconds):
        self.now += seconds
        await asyncio.sleep(0)

    async def deliver_alerts(self, *alerts, bot_name="o/r", **options):
        notifications = parse_notifications(json.dumps({"alerts": alerts}).encode(), self.bot.language, self.config)
        return await self.relay.deliver_notifications(bot_name, self.bot, notifications, STATUS_PAGE_URL, **options)

    def send_alerts(self, *alerts, **options):
        return self.runner.run(self.deliver_alerts(*alerts, **options))

    def send_concurrently(self, alerts):
        async def gather_deliveries():
            return await asyncio.gather(*(self.deliver_alerts(alert) for alert in alerts))

        return self.runner.run(gather_deliveries())


def test_signatures_match_the_vectors_and_are_recomputed_on_retry(exit_stack):
    dingtalk = RelayHarness(exit_stack, "dingtalk")
    feishu = RelayHarness(exit_stack, "feishu")
    for harness, retryable_code in ((dingtalk, -1), (feishu, 11232)):
        harness.server.queued_replies = [harness.server.build_reply(retryable_code)]
        assert harness.send_alerts(build_alert()).is_retryable
        harness.now += 7200
        assert harness.send_alerts(build_alert()) is None
    expected_query = "&timestamp=1700000000000&sign=aZLLrriXgn05YbwaGR7knYsLeJADjr9NwLaNNKpxh4g%3D"
    assert dingtalk.server.requests[0].path.endswith(expected_query)
    assert feishu.server.requests[0].json()["sign"] == "G7XpBpG8NgG02fJOAhX6FRAObIljmFoxVReo8I62pEk="


@pytest.mark.parametrize(
    ("vendor", "retryable_codes", "permanent_codes"),
    [("dingtalk", [-1, 410100], [310000, 400102, 7]), ("feishu", [11232], [19021, 9499]), ("wecom", [45009], [93000])],
)
def test_an_error_code_under_http_200_is_a_failure(exit_stack, caplog, vendor, retryable_codes, permanent_codes):
    harness = RelayHarness(exit_stack, vendor)
    retryable_replies = [harness.server.build_reply(code) for code in retryable_codes]
    retryable_replies += [(502, {}), (429, {}), (200, "<html>"), (200, {})]
    permanent_replies = [harness.server.build_reply(code) for code in permanent_codes]
    permanent_replies.append((404, {}))
    for mock_reply in retryable_replies + permanent_replies:
        harness.server.queued_replies = [mock_reply]
        failure = harness.send_alerts(build_alert())
        assert failure.is_retryable == (mock_reply in retryable_replies)
        assert TOKEN not in failure.reason + caplog.text
    assert harness.send_alerts(build_alert()) is None
    assert len(harness.texts) == 1


@parametrize_vendors
@pytest.mark.parametrize("language", ["en", "zh"])
def test_long_text_is_truncated_but_links_and_keyword_are_not(exit_stack, vendor, language):
    harness = RelayHarness(exit_stack, vendor, language=language, keyword="监控")
    long_alert = build_alert("渠道" * 40, description='银行😀"' * 5000, failover_url=f"{STATUS_PAGE_URL}/failover?id=1")
    assert harness.send_alerts(long_alert) is None
    assert harness.send_alerts(build_alert(evidence_url=f"{STATUS_PAGE_URL}/{'x' * 30_000}")) is None
    truncated_text, text_without_link = harness.texts
    assert "银行😀" in truncated_text
    assert "…" in truncated_text
    assert all(f" {url}\n" in truncated_text for key, url in long_alert["annotations"].items() if key.endswith("_url"))
    assert "xxx" not in text_without_link
    assert f" {STATUS_PAGE_URL}\n" in text_without_link


@parametrize_vendors
def test_concurrent_alerts_become_digests_sorted_by_severity(exit_stack, vendor):
    harness = RelayHarness(exit_stack, vendor)
    alerts = [build_alert(f"bank_channel_{index:03}", "resolved") for index in range(50)]
    alerts += [
        build_alert(f"bank_channel_{index:03}", name="PaymentEventsLate", severity="warning")
        for index in range(50, 100)
    ]
    alerts += [build_alert(f"bank_channel_{index:03}", failure_count=index) for index in range(100, 300)]
    assert harness.send_concurrently(alerts) == [None] * 300
    channel_numbers = [int(number) for number in re.findall(r"bank_channel_(\d+)", "\n".join(harness.texts))]
    assert channel_numbers[:200] == list(range(299, 99, -1))
    assert sorted(channel_numbers[200:250]) == list(range(50, 100))
    assert sorted(channel_numbers[250:]) == list(range(50))
    assert all(STATUS_PAGE_URL in text for text in harness.texts)
    assert harness.now - START_TIME < 5


@parametrize_vendors
def test_two_owners_of_one_bot_never_exceed_its_rate_limit(exit_stack, vendor):
    harness = RelayHarness(exit_stack, vendor)
    assert [harness.send_alerts(build_alert(f"c{index}"), bot_name=f"o{index % 2}/r") for index in range(110)] == [
        None
    ] * 110
    assert len(harness.texts) == 110
    assert harness.server.violations == []


@parametrize_vendors
def test_warnings_do_not_delay_a_critical_alert(exit_stack, vendor):
    harness = RelayHarness(exit_stack, vendor)
    for index in range(8):
        harness.send_alerts(build_alert(f"c{index}", severity="warning"))
    time_before = harness.now
    assert harness.send_alerts(build_alert()) is None
    assert harness.now == time_before


def test_success_requires_delivery_and_a_retry_is_deduplicated(exit_stack):
    harness = RelayHarness(exit_stack, "wecom")
    assert harness.send_alerts(build_alert(), timeout_seconds=0).is_retryable
    assert harness.send_alerts(build_alert()) is None
    assert harness.send_alerts(build_alert()) is None
    assert len(harness.texts) == 1
    harness.now += 4 * 3600
    assert harness.send_alerts(build_alert()) is None
    harness.send_concurrently([build_alert("d"), build_alert("d", "resolved")])
    assert [text.split("】")[0] for text in harness.texts] == ["【CRITICAL"] * 3 + ["【RESOLVED"]
    assert "Ended: 2027-01-04 02:10:00 +0000" in harness.texts[-1]
    assert "orders failed" not in harness.texts[-1]


@pytest.mark.parametrize(
    ("language", "expected_start"),
    [
        ("en", "【DRAINED】Payments through c are failing\nThe channel is drained."),
        ("zh", "【已切走】支付渠道成功率过低：c\n该渠道的流量已切走"),
    ],
)
def test_an_alert_that_resolves_by_draining_is_tagged_as_drained(exit_stack, language, expected_start):
    harness = RelayHarness(exit_stack, "wecom", language=language)
    description = "The threshold is 90%.\nThe channel is drained. That ends this page, and is no sign of recovery."
    harness.send_alerts(build_alert(status="resolved", description=description))
    assert harness.texts[0].startswith(expected_start)


@pytest.mark.parametrize(
    ("owner", "evaluation_age_seconds", "language", "expected_start"),
    [
        ("o", 5, "en", "【RESOLVED】Payments through c are failing\nSince"),
        ("o", 240, "en", "【EXPIRED】Payments through c are failing\nPrometheus has stopped reporting"),
        ("o", 240, "zh", "【状态未知】支付渠道成功率过低：c\nPrometheus 已停止上报"),
        ("cards", 5, "en", "【REASSIGNED】Payments through c are failing\nThe owner is now cards,"),
        ("cards", 5, "zh", "【已转交】支付渠道成功率过低：c\n负责人已变更为 cards"),
    ],
)
def test_an_alert_that_expires_or_changes_owner_is_not_tagged_as_resolved(
    exit_stack, tmp_path, owner, evaluation_age_seconds, language, expected_start
):
    harness = RelayHarness(exit_stack, "wecom", language=language)
    harness.config = load_config_text(f"owners: {{{owner}: {{}}}}", tmp_path)
    ended_at = 1_799_028_600
    harness.send_alerts(build_alert(status="resolved", earliest_end=str(ended_at - evaluation_age_seconds)))
    assert harness.texts[0].startswith(expected_start)
    assert ("02:10:00" in harness.texts[0]) == ("RESOLVED" in expected_start)


@parametrize_vendors
@pytest.mark.parametrize("alert_count", [1, 2, 30])
def test_markup_from_events_is_escaped(exit_stack, vendor, alert_count):
    markup = '<at user_id="all">x</at><@all> @all [a](https://odd.example) www.odd.example **b** {text}{x}\u202e'
    harness = RelayHarness(exit_stack, vendor)
    assert (
        harness.send_concurrently(
            [
                build_alert(f"{markup}\n{index}", description=markup + " ACQ.SYSTEM_ERROR")
                for index in range(alert_count)
            ]
        )[0]
        is None
    )
    text = "\n".join(harness.texts)
    assert not re.search("[<>@[*\u202e]|https://|odd\\.example|www\\.", text)
    assert "{text}{x}" in text
    assert alert_count > 1 or "ACQ.SYSTEM_ERROR" in text


def test_only_firing_critical_alerts_have_mentions(exit_stack):
    mentions = ["13800000000", "ou_1", "all"]
    dingtalk = RelayHarness(exit_stack, "dingtalk", mentions=mentions)
    feishu = RelayHarness(exit_stack, "feishu", mentions=mentions[1:])
    wecom = RelayHarness(exit_stack, "wecom", mentions=mentions)
    for harness in (dingtalk, feishu, wecom):
        harness.send_alerts(build_alert())
        harness.send_alerts(build_alert(status="resolved"))
        assert b"ou_1" not in harness.server.requests[1].body
    assert dingtalk.server.requests[0].json()["at"] == {
        "atMobiles": mentions[:1],
        "atUserIds": ["ou_1"],
        "isAtAll": True,
    }
    assert dingtalk.texts[0].endswith("\n@13800000000 @ou_1")
    assert feishu.texts[0].endswith('\n<at user_id="ou_1"></at> <at user_id="all"></at>')
    text = wecom.server.requests[0].json()["text"]
    assert text["mentioned_list"] == ["ou_1", "@all"]
    assert text["mentioned_mobile_list"] == mentions[:1]


def test_only_the_lines_of_the_catalog_are_translated(exit_stack):
    harness = RelayHarness(exit_stack, "feishu", language="zh")
    description = "Custom text.\nLast 1m: 70 of 1000 orders failed, a success rate of 30.0%."
    harness.send_alerts(build_alert(description=description))
    harness.send_alerts(build_alert(name="Newer", summary="Something new", description="Custom text."))
    assert harness.texts[0].startswith(
        "【严重】支付渠道成功率过低：c\nCustom text.\n最近 1m：1000 笔订单中 70 笔失败，成功率 30.0%。\n"
    )
    assert harness.texts[1].startswith("【严重】Something new\nCustom text.\n")


def test_an_abridged_description_sorts_by_its_failure_count(exit_stack):
    harness = RelayHarness(exit_stack, "feishu")
    description = Message("storm_failures", {"failed": 71}).format_english()
    harness.send_alerts(build_alert("detailed", failure_count=70), build_alert("storm", description=description))
    assert re.findall(r"through (\w+)", harness.texts[0]) == ["storm", "detailed"]


@pytest.mark.parametrize("failed_count", ["", "NaN", "-1", "²", pytest.param("9" * 5000, id="too long")])
def test_an_invalid_failure_count_sorts_last(exit_stack, failed_count):
    harness = RelayHarness(exit_stack, "feishu")
    assert (
        harness.send_alerts(build_alert("invalid", failure_count=failed_count), build_alert("valid", failure_count=1))
        is None
    )
    assert re.findall(r"through (\w+)", harness.texts[0]) == ["valid", "invalid"]


@pytest.mark.parametrize(
    ("owner", "message"),
    [
        (f"wecom: {{url: 'https://oapi.dingtalk.com/robot/send?access_token={TOKEN}'}}", "under `dingtalk`"),
        (f"webhook_configs: [{{url: 'https://open.feishu.cn/open-apis/bot/v2/hook/{TOKEN}'}}]", "under `feishu`"),
        (f"dingtalk_configs: [{{url: 'http://r.test/{TOKEN}'}}]", "write `dingtalk`"),
        (f"wecom: {{url: 'http://r.test/', secret: {TOKEN}}}", "do not sign"),
        (f"lark: {{url: 'r.test/{TOKEN}'}}", "expected a URL"),
        (f"lark: {{url: 'http://r.test/{{{TOKEN}}}'}}", "no spaces or braces"),
        ("lark: {url: 'http://r.test/', mentions: 13800000000}", "open id"),
        ("lark: {url: 'http://r.test/', language: fr}", "en, zh"),
    ],
)
def test_validation_errors_omit_the_secret(tmp_path, owner, message):
    with pytest.raises(ConfigError, match=message) as error_info:
        load_config_text(f"owners:\n  o:\n    {owner}", tmp_path)
    assert TOKEN not in str(error_info.value)


@pytest.mark.integration
def test_alerts_about_payrate_can_bypass_the_relay(tmp_path):
    text = """
default_owner: o
stack: {exporters: ["127.0.0.1:1", "127.0.0.1:2"]}
owners:
  o: {DingTalk: {url: "http://r.test/", language: zh-CN}}
  ops: {webhook_configs: [{url: "http://ops.test/"}], monitor_alerts: %s}
"""
    [warning] = collect_warnings(load_config_text(text % "no", tmp_path))
    assert "only through payrate" in warning
    config = load_config_text(text % "yes", tmp_path)
    assert collect_warnings(config) == []
    [webhook] = build_alertmanager_config(config)["receivers"][0]["webhook_configs"]
    assert webhook["url"] == "http://127.0.0.1:1/api/v1/chat?robot=o/dingtalk"
    for is_exporter, expected in ((True, 1), (False, None)):
        samples = Samples.from_families(ChatRelay().collect_metrics(config, is_exporter=is_exporter))
        assert samples.get_value("payrate_chat_relay_info", relay="127.0.0.1:1") == expected
    write_stack_configs(config, tmp_path)
    for name, receivers in (("PayrateExporterDown", "payrate,ops,o"), (DEGRADED_ALERT, "payrate,o")):
        command = ["amtool", "config", "routes", "test", f"--config.file={tmp_path}/alertmanager.yml"]
        assert subprocess.check_output([*command, f"alertname={name}"], text=True).strip() == receivers


@pytest.mark.parametrize("role", ["ingest", "export"])
def test_the_relay_works_and_counts_while_redis_is_down(start_payrate, exit_stack, tmp_path, role):
    bot = exit_stack.enter_context(MockChatBot("feishu"))
    redis = exit_stack.enter_context(Redis(tmp_path))
    config = {"owners": {"o": {"lark": bot.settings}}, "credentials": {"send": ["credential"]}}
    server = start_payrate(config, redis.url, flags=[f"--role={role}", "--log.level=debug"])
    assert [value for _, value in server.scrape_metrics().find_all(NOTIFICATION_COUNTER, robot="o/lark")] == [0, 0, 0]
    redis.kill()
    url = f"{server.url}/api/v1/chat?robot=o/lark"
    body = {"alerts": [build_alert()]}
    headers = {"Authorization": "Bearer credential"}
    bot.queued_replies = [bot.build_reply(11232), bot.build_reply(19021)]
    replies = [send_request(url, body)]
    replies += [send_request(url, body, headers) for _ in range(3)]
    replies += [send_request(url, b"[", headers), send_request(url + "x", body, headers)]
    assert [reply.status for reply in replies] == [401, 503, 424, 200, 400, 404]
    assert len(bot.texts) == 1
    replies.append(
        send_request(f"{server.url}/metrics", headers={"Accept": "application/openmetrics-text; version=1.0.0"})
    )
    for samples in (server.scrape_metrics(), Samples.from_families(open_metrics(replies[-1].text))):
        assert [value for _, value in samples.find_all(NOTIFICATION_COUNTER)] == [1, 1, 2, 1]
    output = "".join(reply.text for reply in replies) + server.log_file.read_text()
    assert TOKEN not in output
    assert SECRET not in output


def test_delivery_through_alertmanager(start_payrate, exit_stack, tmp_path):
    dingtalk = exit_stack.enter_context(MockChatBot("dingtalk"))
    wecom = exit_stack.enter_context(MockChatBot("wecom"))
    feishu = exit_stack.enter_context(MockChatBot("feishu"))
    webhook_server = exit_stack.enter_context(MockHttpServer())
    exporter_port = find_free_port()
    alertmanager_port = find_free_port()
    owner_name = "钱包 {a}&b"
    config = {
        "owners": {
            owner_name: {
                "dingtalk": dingtalk.settings,
                "wecom": wecom.settings,
                "webhook_configs": [{"url": f"{webhook_server.url}/wallets"}],
            },
            "rest": {"feishu": feishu.settings, "webhook_configs": [{"url": f"{webhook_server.url}/rest"}]},
        },
        "default_owner": "rest",
        "credentials": {"send": ["credential"]},
        "stack": {"exporters": [f"127.0.0.1:{exporter_port}"], "alertmanagers": [f"127.0.0.1:{alertmanager_port}"]},
    }
    server = start_payrate(config, port=exporter_port)
    unreachable_result = server.run_command("page-test", owner_name)
    assert unreachable_result.returncode == 1
    assert "The call failed" in unreachable_result.stdout
    assert server.run_command("generate", "--out", tmp_path / "out").returncode == 0
    assert not re.search(f"{TOKEN}|{SECRET}", (tmp_path / "out" / "alertmanager.yml").read_text())
    alertmanager = exit_stack.enter_context(Alertmanager(tmp_path / "out", alertmanager_port))

    wecom.queued_replies = [wecom.build_reply(45009)]
    assert (
        f"accepted the test alert and routed it to {owner_name}." in server.run_command("page-test", owner_name).stdout
    )
    [result] = json.loads(server.run_command("page-test", owner_name, "--format=json").stdout)["alertmanagers"]
    assert (result["accepted"], result["receivers"], result["error"]) == (True, [owner_name], None)
    wait_until(lambda: ["".join(bot.texts).count("Test page") for bot in (dingtalk, wecom)] == [2, 2])
    assert len(webhook_server.get_alerts("/wallets", "PageTest")) == 2
    assert webhook_server.get_alerts("/rest", "PageTest") == []
    assert feishu.texts == []
    assert json.loads(server.run_command("incidents", "--format=json").stdout)["incidents"] == []
    max_end_time = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(time.time() + 61))
    assert [alert["endsAt"] < max_end_time for alert in send_request(f"{alertmanager.url}/api/v2/alerts").json()] == [
        True,
        True,
    ]

    config["owners"]["new"] = {"wecom": wecom.settings}
    server.write_config(config)
    unrouted_result = server.run_command("page-test", "new")
    assert unrouted_result.returncode == 1
    assert "Nothing was sent" in unrouted_result.stdout

    alerts = [build_alert(f"bank_{index:03}") for index in range(300)]
    alerts = [
        {"labels": alert["labels"] | {"owner": owner_name}, "annotations": alert["annotations"]} for alert in alerts
    ]
    assert send_request(f"{alertmanager.url}/api/v2/alerts", alerts, {"Content-Type": "application/json"}).status == 200
    wait_until(
        lambda: (
            server.scrape_metrics().get_value(NOTIFICATION_COUNTER, robot=f"{owner_name}/wecom", result="delivered")
            == 302
        ),
        60,
        0.5,
    )
    for bot in (dingtalk, wecom):
        wait_until(lambda bot=bot: len(set(re.findall(r"bank_\d+", "".join(bot.texts)))) == 300)
        assert len(re.findall(r"bank_\d+", "".join(bot.texts))) == 300
        assert bot.violations == []
