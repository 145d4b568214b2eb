"""The text of payrate's alerts in English and Chinese.

The rules' `description` annotations and the daily report are built from the English text. Chat notifications in
Chinese are built from the Chinese text. The chat relay identifies a message by its English text, so after a change to
that text, the old rules' lines stay in English.
"""

from typing import NamedTuple


class MessageTemplate(NamedTuple):
    """Two `str.format` templates with the same placeholders."""

    english: str
    chinese: str


CHINESE_TITLES = frozendict(
    {
        "MonitorSlowRequests": "慢请求占比过高",
        "MonitorKeyHits": "命中次数过多",
        "MonitorVolumeSpike": "请求量激增",
        "MonitorBlind": "监控项缺失事件",
        "PageTest": "测试告警，无需处理",
        "DailyReport": "支付成功率日报",
        "PaymentChannelDegraded": "支付渠道成功率过低",
        "PaymentSubchannelDegraded": "子渠道成功率过低",
        "PaymentUnknownSurge": "状态未知的订单激增",
        "PaymentOrdersStuck": "订单卡在处理中",
        "PaymentDeclineSurge": "被拒绝或关闭的订单激增",
        "PaymentTrafficLow": "渠道流量中断或远低于平时",
        "PaymentOverallRatioLow": "整体支付成功率低于平时",
        "PaymentThresholdUnset": "渠道成功率偏低，且尚无阈值",
        "PaymentEventsOld": "事件延迟数分钟，故障将无法告警",
        "PaymentEventsLate": "事件迟到超过 10 分钟",
        "PaymentEventsTooOld": "事件过旧，未被计入",
        "PaymentFieldOnlyOnFailures": "某个字段只出现在失败事件中",
        "PaymentUnrecognizedStatus": "渠道返回了未映射的状态码",
        "PaymentFailoverProposed": "渠道切换等待批准",
        "PaymentFailoverBlocked": "没有备用渠道能承接流量",
        "PaymentFailoverPushFailing": "已批准的权重未送达路由系统",
        "PaymentFailoverTicketFailing": "渠道切换的工单创建失败",
        "PaymentFailoverDrained": "渠道流量已切走，或尚未完全恢复",
        "PaymentFailoverIneffective": "渠道已切走，但仍有订单进入",
        "PaymentFailoverBackupDegraded": "承接流量的备用渠道出现故障",
        "PayrateExporterDown": "payrate 无响应",
        "PayrateRedisDown": "payrate 无法读取 Redis",
        "PayrateRedisShardDown": "payrate 无法使用 Redis 的某个分片",
        "PayrateWindowIncomplete": "payrate 缺失事件",
        "PayrateEventsRejected": "payrate 拒收了事件",
        "PayrateJobFailing": "payrate 的后台任务失败",
        "PayrateRulesSlow": "payrate 的告警规则计算过慢",
        "PayrateWatchdog": "payrate 告警链路心跳，无需处理",
        "PayrateConfigReloadFailed": "payrate 未能加载新配置",
        "PayrateRedisEvicting": "payrate 的 Redis 淘汰了键",
        "PayrateRetentionShort": "payrate 的订单记录保留时间被缩短",
        "PayrateRedisNearlyFull": "payrate 的 Redis 内存将满",
        "PayrateLookupsFailing": "payrate 无法向订单服务核对订单",
        "PayrateLedgerDrift": "payrate 的计数与账单不符",
        "PayrateReconcileMissed": "payrate 未按时对账",
        "PayrateChatFailing": "payrate 无法向群机器人发送告警",
        "PayrateChatRelayDown": "转发群消息的 payrate 实例无响应",
    }
)


def _build_surge_template(english_outcome: str, chinese_outcome: str) -> MessageTemplate:
    return MessageTemplate(
        f"Orders {english_outcome} in the last 5 minutes: {{count_5m}}, usually {{expected_5m}}. "
        "Paid: {paid_5m}, usually {expected_paid_5m}. "
        f"In the last hour: {{count_1h}} {english_outcome}, {{paid_1h}} paid.",
        f"最近 5 分钟{chinese_outcome}的订单 {{count_5m}} 笔，平时 {{expected_5m}} 笔；"
        "支付成功 {paid_5m} 笔，平时 {expected_paid_5m} 笔。"
        f"最近 1 小时{chinese_outcome} {{count_1h}} 笔，支付成功 {{paid_1h}} 笔。",
    )


# By message id.
MESSAGE_TEMPLATES = frozendict(
    {
        # PaymentChannelDegraded and PaymentSubchannelDegraded.
        "window_failures": MessageTemplate(
            "Last {window}: {failed} of {total} orders failed, a success rate of {ratio}.",
            "最近 {window}：{total} 笔订单中 {failed} 笔失败，成功率 {ratio}。",
        ),
        "storm_failures": MessageTemplate(
            "Failed orders in the last minute: {failed}. Many pages are firing, so the details are on the status page.",
            "最近 1 分钟 {failed} 笔订单失败。当前告警较多，详情见状态页。",
        ),
        "no_recent_counts": MessageTemplate(
            "There are no fresh counts. The page stays until there is evidence of recovery.",
            "暂无最新数据。确认恢复之前，告警将保持。",
        ),
        "threshold_learned": MessageTemplate(
            "The threshold is {threshold}, learned from a mean of {mean}.",
            "阈值 {threshold}，根据历史均值 {mean} 学习得出。",
        ),
        "threshold_configured": MessageTemplate(
            "The threshold is {threshold}, set in the config.", "阈值 {threshold}，来自配置。"
        ),
        "threshold_down": MessageTemplate(
            "Nothing is learned yet, and a success rate under {threshold} counts as down.",
            "尚无历史数据，成功率低于 {threshold} 即视为不可用。",
        ),
        "threshold_unset": MessageTemplate(
            "Its success rate so far is {ratio}, and only a fall from that pages. "
            "If that is too low, the channel is failing now. "
            "Otherwise set its `threshold`, or wait for a day of history.",
            "至今的成功率为 {ratio}，只有从该水平下跌才会告警。"
            "若该水平本就过低，说明渠道正在故障；否则请设置 threshold，或等待一天的历史数据。",
        ),
        "top_reasons": MessageTemplate(
            "Top reasons in 5m, including orders paid since: {reasons}.",
            "5 分钟内主要失败原因（含此后支付成功的订单）：{reasons}。",
        ),
        "top_channel_reasons": MessageTemplate(
            "Top reasons in 5m, over the whole channel, including orders paid since: {reasons}.",
            "5 分钟内整个渠道的主要失败原因（含此后支付成功的订单）：{reasons}。",
        ),
        "worst_subchannels": MessageTemplate("Worst subchannels: {subchannels}.", "最差的子渠道：{subchannels}。"),
        "events_missing": MessageTemplate(
            "Events are missing: the last 5m are only {completeness} complete.",
            "事件有缺失：最近 5 分钟的完整度仅 {completeness}。",
        ),
        "channel_drained": MessageTemplate(
            "The channel is drained. That ends this page, and is no sign of recovery.",
            "该渠道的流量已切走，本告警因此结束，但不代表渠道已恢复。",
        ),
        "channel_restoring": MessageTemplate(
            "The channel is on its way back, at {weight} of its weight. It can be drained again.",
            "该渠道正在回切，当前为原权重的 {weight}，可再次切走。",
        ),
        # Other alerts about a channel.
        "unknown_surge": _build_surge_template("unknown", "状态未知"),
        "pending_surge": _build_surge_template("pending", "处理中"),
        "declined_surge": _build_surge_template("declined or closed", "被拒绝或关闭"),
        "top_decline_reasons": MessageTemplate(
            "Top decline reasons in 5m, including orders paid since: {reasons}.",
            "5 分钟内主要拒绝原因（含此后支付成功的订单）：{reasons}。",
        ),
        "traffic_low": MessageTemplate(
            "Orders in the last minute: {count_1m}, usually {expected_1m} or more. "
            "In 5 minutes: {count_5m}, usually {expected_5m} or more.",
            "最近 1 分钟 {count_1m} 笔订单，平时至少 {expected_1m} 笔；"
            "最近 5 分钟 {count_5m} 笔，平时至少 {expected_5m} 笔。",
        ),
        "overall_ratio_low": MessageTemplate(
            "{ratio} of the {total} orders that were paid, declined, closed or unknown in 5 minutes were paid. "
            "Usually it is over {threshold}.",
            "5 分钟内成功、被拒绝、关闭或未知的 {total} 笔订单中，{ratio} 支付成功，平时高于 {threshold}。",
        ),
        "events_old": MessageTemplate(
            "{event_count} new events in 5 minutes were 1 to 10 minutes old on arrival, "
            "and the 5m window holds {result_count} results. "
            "The clock that sets their `time` is slow, or they wait in a queue before they reach payrate.",
            "5 分钟内有 {event_count} 条新事件到达时已延迟 1 至 10 分钟，5 分钟窗口内有 {result_count} 个结果。"
            "写入 time 的时钟偏慢，或事件在到达 payrate 之前有积压。",
        ),
        "events_late": MessageTemplate(
            "{count} late events in 5 minutes. They miss the windows that page. "
            "Look for a backlog upstream, or a wrong time zone in `time`.",
            "5 分钟内有 {count} 条迟到事件，未计入告警窗口。请检查上游是否积压，或 time 的时区是否有误。",
        ),
        "events_too_old": MessageTemplate(
            "Events in 30 minutes that were older than the order retention: {count}. They are in no count. "
            "Look for a replay, a long backlog, or a wrong `time`.",
            "30 分钟内有 {count} 条事件早于订单保留期，未被计入。请检查是否有重放、长时间积压，或 time 是否有误。",
        ),
        "field_only_on_failures": MessageTemplate(
            "{count} failures of the last hour have {field}, and successes do not. "
            "Its success ratios are too low, and cannot page. Send it with every result.",
            "最近 1 小时有 {count} 笔失败带有 {field}，而成功事件没有。"
            "按该字段统计的成功率偏低，且不会触发告警。请在所有结果中发送该字段。",
        ),
        "unrecognized_status": MessageTemplate(
            "Such orders count as unknown, never as failures. Map the code under `statuses` in the config.",
            "这些订单计为未知，不算失败。请在配置的 statuses 中映射该状态码。",
        ),
        # Failovers. The ids that start with `backup_` end with a `cause` label of payrate_failover_obstacle_info.
        "backup_sick": MessageTemplate("{backup} is failing too.", "{backup} 也在故障中。"),
        "backup_paging": MessageTemplate("{backup} is paging.", "{backup} 正在告警。"),
        "backup_full": MessageTemplate("{backup} has no room.", "{backup} 容量不足。"),
        "backup_drained": MessageTemplate(
            "{backup} is drained or only partly restored.", "{backup} 已被切走或仅部分恢复。"
        ),
        "backup_maintenance": MessageTemplate("{backup} is in maintenance.", "{backup} 正在维护。"),
        "backup_idle": MessageTemplate("{backup} is idle, and so unverified.", "{backup} 没有流量，无法验证。"),
        "backup_unsure": MessageTemplate("{backup} has too few orders to be sure.", "{backup} 订单太少，无法确认。"),
        "backup_incomplete": MessageTemplate("{backup} has gaps in its data.", "{backup} 的数据有缺失。"),
        "unknown_obstacle": MessageTemplate("{backup} does not qualify.", "{backup} 不符合条件。"),
        "failover_blocked": MessageTemplate(
            "A failover is proposed as soon as a backup qualifies.", "一旦有备用渠道符合条件，即会提议切换。"
        ),
        "failover_proposed": MessageTemplate(
            "{backup} can take its traffic. Nothing moves until a person approves.",
            "{backup} 可以承接其流量。人工批准之前不会切换。",
        ),
        "failover_push_failing": MessageTemplate(
            "Its traffic has not moved. payrate keeps trying; if it is urgent, set the weight by hand.",
            "流量尚未切换。payrate 会持续重试；如情况紧急，请手动设置权重。",
        ),
        "failover_ticket_failing": MessageTemplate(
            "payrate keeps trying. Approval does not wait for the ticket.", "payrate 会持续重试。批准无需等待工单。"
        ),
        "failover_drained": MessageTemplate(
            "It has {weight} of its weight, and does not page for low traffic. "
            "Draining ends its page, which is no sign of recovery. It comes back only in approved steps.",
            "当前为原权重的 {weight}，不会因流量低而告警。切走流量会结束告警，但不代表已恢复。回切须逐步批准。",
        ),
        "failover_ineffective": MessageTemplate(
            "{count} in the last minute. The routing system does not act on its weight of 0.",
            "最近 1 分钟仍有 {count} 笔订单。路由系统没有执行权重 0。",
        ),
        "failover_backup_degraded": MessageTemplate(
            "Its owner is paged too. Decide together where the traffic goes.",
            "其负责人也已收到告警，请共同决定流量去向。",
        ),
        # Alerts about payrate itself.
        "exporter_down": MessageTemplate(
            "Nobody is watching the payment channels. Check that `payrate serve` runs and that Prometheus reaches it.",
            "支付渠道当前无人监控。请检查 payrate serve 是否在运行，以及 Prometheus 能否访问它。",
        ),
        "redis_down": MessageTemplate(
            "Nobody is watching the payment channels, and senders get 503. The exporter's log gives the cause.",
            "支付渠道当前无人监控，发送方会收到 503。原因见 exporter 的日志。",
        ),
        "redis_shard_down": MessageTemplate(
            "Channels that nobody is watching: {count}.", "当前无人监控的渠道数：{count}。"
        ),
        "window_incomplete": MessageTemplate(
            "The last 5 minutes are {completeness} complete: a sidecar is down or cannot write, or a queue "
            "is unread or behind.",
            "最近 5 分钟的完整度为 {completeness}：sidecar 已停止或无法写入，或队列无人消费、有积压。",
        ),
        "alerting_limited": MessageTemplate(
            "Until that ends, only plain outages page and no page resolves.",
            "在此期间只有明显故障才会告警，且告警不会恢复。",
        ),
        "events_rejected": MessageTemplate(
            "{count} events in 10 minutes were not counted.", "10 分钟内有 {count} 条事件未被计入。"
        ),
        "job_failing": MessageTemplate(
            "It runs again in its next period. payrate's log gives the cause.",
            "它会在下个周期重试。原因见 payrate 的日志。",
        ),
        "rules_slow": MessageTemplate(
            "Prometheus skips evaluations of payrate's rules, so pages are late. Give it more CPU.",
            "Prometheus 跳过了部分 payrate 规则的计算，告警会延迟。请为其增加 CPU。",
        ),
        "watchdog": MessageTemplate(
            "This alert always fires. If it stops arriving, Prometheus or Alertmanager is down, and no page arrives.",
            "本告警始终触发。若不再收到，说明 Prometheus 或 Alertmanager 已停止，任何告警都无法送达。",
        ),
        "config_reload_failed": MessageTemplate(
            "The old config stays in force, and a restart may fail. payrate's log gives the cause.",
            "旧配置仍然生效，重启可能失败。原因见 payrate 的日志。",
        ),
        "redis_evicting": MessageTemplate(
            "The ratios may be wrong for up to an hour. Set maxmemory-policy to noeviction.",
            "成功率在一小时内可能不准。请将 maxmemory-policy 设为 noeviction。",
        ),
        "retention_short": MessageTemplate(
            "The oldest records were deleted for lack of room, and the retention is {retention}. "
            "Older events are not counted. Raise `limits.order_records` or Redis's maxmemory.",
            "空间不足，最旧的订单记录已被删除，当前保留 {retention}，更早的事件不会被计入。"
            "请调高 limits.order_records 或 Redis 的 maxmemory。",
        ),
        "redis_nearly_full": MessageTemplate(
            "Deleting old order records has not freed enough. At its limit Redis refuses events. "
            "Raise maxmemory, or shorten `hold`.",
            "删除旧订单记录后内存仍然不足。达到上限后 Redis 将拒收事件。请调高 maxmemory，或缩短 hold。",
        ),
        "lookups_failing": MessageTemplate(
            "Most lookups fail, or too many wait. Events still count, and in a conflict the strongest outcome stands.",
            "多数查询失败，或排队过多。事件仍会计入，结果冲突时以优先级最高的为准。",
        ),
        "ledger_drift": MessageTemplate("The ledger is off by {count} orders.", "计数相差 {count} 笔。"),
        "largest_drift": MessageTemplate(
            "The largest gap is in {channel} on {day}, outcome {outcome}.",
            "差异最大的是 {channel} 在 {day} 的 {outcome}。",
        ),
        "drift_cause": MessageTemplate(
            "The monitor or the file is wrong, not the channel.", "问题在监控或对账文件，不在渠道。"
        ),
        "reconcile_missed": MessageTemplate(
            "No run of payrate reconcile has finished for over {hours} hours, so wrong counts would go unnoticed.",
            "payrate reconcile 已超过 {hours} 小时未成功运行，计数错误将无法被发现。",
        ),
        "chat_failing": MessageTemplate(
            "Pages to this group do not arrive. payrate's log gives the robot's answer.",
            "发往该群的告警未能送达。机器人的答复见 payrate 的日志。",
        ),
        "chat_relay_down": MessageTemplate(
            "Group robots get no pages until it is back.", "在它恢复之前，群机器人收不到任何告警。"
        ),
        # Monitors.
        "monitor_slow_requests": MessageTemplate(
            "{ratio} of the requests of the last 5 minutes were slow.", "最近 5 分钟有 {ratio} 的请求过慢。"
        ),
        "monitor_key_hits": MessageTemplate("{count} hits in the last 5 minutes.", "最近 5 分钟命中 {count} 次。"),
        "monitor_volume_spike": MessageTemplate(
            "The last minute had {factor} times the usual requests of the last hour.",
            "最近 1 分钟的请求量是 1 小时常态的 {factor} 倍。",
        ),
        "monitor_blind": MessageTemplate(
            "Until that ends, the lack of other alerts from this monitor is no sign of health.",
            "在此期间，该监控项没有其他告警并不代表正常。",
        ),
        # An alert that ends although its rule has not resolved it.
        "alert_expired": MessageTemplate(
            "Prometheus has stopped reporting this alert, and may be down. That is no sign of recovery.",
            "Prometheus 已停止上报本告警，可能已宕机。这不代表已恢复。",
        ),
        "alert_reassigned": MessageTemplate(
            "The owner is now {owner}, who gets this alert from here on. That is no sign of recovery.",
            "负责人已变更为 {owner}，本告警此后将发给对方。这不代表已恢复。",
        ),
        # PageTest.
        "page_test": MessageTemplate(
            "Someone ran `payrate page-test`. Nothing is wrong, and this ends by itself.",
            "有人运行了 payrate page-test。一切正常，本告警会自动结束。",
        ),
        # DailyReport.
        "report_totals": MessageTemplate(
            "Channels: {channel_count}. Declining: {declining_count}.",
            "共 {channel_count} 个渠道，{declining_count} 个持续下滑。",
        ),
        "report_series": MessageTemplate("{name}:", "{name}: "),
        "report_overall": MessageTemplate("Overall {ratio} of {total} orders.", "{total} 笔订单，整体成功率 {ratio}。"),
        "report_no_orders": MessageTemplate("No orders.", "没有订单。"),
        "report_change": MessageTemplate("Change in points: {points}.", "较前一日 {points} 个百分点。"),
        "report_realtime": MessageTemplate("Realtime {ratio}.", "实时口径 {ratio}。"),
        "report_overall_decline": MessageTemplate(
            "Declining, overall from {start_ratio} to {end_ratio}.",
            "整体成功率持续下滑：从 {start_ratio} 降至 {end_ratio}。",
        ),
        "report_realtime_decline": MessageTemplate(
            "Declining, realtime from {start_ratio} to {end_ratio}.",
            "实时口径持续下滑：从 {start_ratio} 降至 {end_ratio}。",
        ),
        "report_incidents": MessageTemplate("Incidents: {count}.", "告警 {count} 次。"),
        "report_too_old": MessageTemplate("Events too old to count: {count}.", "{count} 条事件因过旧未被计入。"),
        "report_coverage": MessageTemplate("Only {ratio} of the day is covered.", "当日仅 {ratio} 的时间有监控。"),
        "report_omitted": MessageTemplate("The report has {count} more.", "另有 {count} 个渠道，见完整报表。"),
    }
)
