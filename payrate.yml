# An example, and the config that docker-compose.yml uses. Every key is optional; see docs/reference/config.md.
# After a change: payrate check payrate.yml

# For event times that have no offset, and for the ledger's days.
timezone: Asia/Shanghai

# Who is paged. An owner takes any Alertmanager receiver settings, and hears nothing until it has some.
owners:
  wallets:
    # webhook_configs: [{url: "https://oncall.example/wallets"}]
  cards:
    # pagerduty_configs: [{routing_key: "${CARDS_ROUTING_KEY}"}]

# Gets the channels that name no owner, and the alerts about payrate itself.
default_owner: wallets

# A channel that is not listed works too, with the defaults.
channels:
  # Add `preset: alipay` for all of its own codes; see docs/guides/presets.md.
  alipay_online: {owner: wallets, backups: [wechat_pay]}
  wechat_pay: {owner: wallets, capacity: 400}  # orders a second; a failover never sends it more
  stripe_cards: {owner: cards, threshold: 0.85}  # pages under 85%; without it, the threshold is learned
  unionpay:
    owner: cards
    # This channel's own codes, besides the default ones.
    statuses: {success: ["00"], fail: ["91", "96"], declined: ["51"]}
    # No pages and no learning in these windows; see docs/guides/maintenance.md.
    # maintenance: [{days: [sun], from: "02:00", to: "04:00"}]

# When a channel with backups pages, a person can approve its weight going to 0; see docs/guides/failover.md.
# failover:
#   approvers: {oncall_a: "${ONCALL_A_SECRET}"}
#   push: {method: put, url: "https://router.example/weights/{channel}", body: {weight: "{weight}"}}

# Messages that you already have, with the places of their fields; see docs/guides/map-messages.md.
# sources:
#   orders:  # POST /api/v1/events/orders; add `kafka` or `rabbitmq` to read a queue
#     fields: {order_id: order.id, channel: gateway, status: result.code, time: result.at}

# Other events on the same engine; see docs/guides/monitors.md. Each is fed at POST /api/v1/monitors/NAME, or by a queue.
# monitors:
#   api_latency:  # alerts when over 5% of an API's requests take over 500 ms
#     kind: slow
#     owner: cards
#     fields: {id: request_id, key: api, value: took_ms, time: at}
#     over: 500
#     share: 5%
#   risk_hits:  # alerts when a merchant has over 50 hits in 5 minutes
#     kind: top
#     owner: cards
#     fields: {id: {join: [order_id, rule]}, key: merchant.id, time: at}
#     hits: 50
#   checkout:  # alerts at 3 times the last hour's volume
#     kind: spike
#     fields: {id: request_id, time: at}
#     factor: 3
