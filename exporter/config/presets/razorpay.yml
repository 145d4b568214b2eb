# Razorpay: webhook events, and the statuses of payments.
# The outcomes are model-labelled, and were not checked against the live service. The error reasons are a selection.
fields:
  order_id: [payload.payment.entity.order_id, payload.payment.entity.id]
  status:
    - {join: [event, payload.payment.entity.error_source], when: {event: payment.failed}}
    - {path: event, when: {event: [payment.authorized, payment.captured, order.paid]}}
    - {value: ignore, when: {event: "*"}}
  reason: {path: payload.payment.entity.error_reason, when: {event: payment.failed}}
  time: created_at  # the entity's own `created_at` is when the payment began
  amount: payload.payment.entity.amount
  currency: payload.payment.entity.currency
  method: [payload.payment.entity.method, method]
  issuer: [payload.payment.entity.card.issuer, payload.payment.entity.bank, payload.payment.entity.wallet, issuer]
amount_unit: minor

statuses:
  success: [payment.authorized, payment.captured, order.paid, authorized, captured]
  fail: [payment.failed, failed, "payment.failed:gateway", "payment.failed:internal", "payment.failed:network",
    "payment.failed:beneficiary_bank", "payment.failed:business",
    # For these, the reason determines the outcome.
    "payment.failed:bank", "payment.failed:issuer", "payment.failed:issuer_bank", "payment.failed:customer_psp"]
  declined: ["payment.failed:customer"]
  pending: [created]
  ignore: [refunded, refund.created, refund.processed, refund.failed, refund.speed_changed, payment.downtime.started,
    payment.downtime.updated, payment.downtime.resolved]

# Values of `error_reason`, then of `error_source`.
reasons:
  fail: [bank_technical_error, bank_not_available, bank_cutoff_in_progress, gateway_technical_error,
    issuer_technical_error, invalid_response_from_gateway, payment_declined_due_to_high_traffic, psp_not_available,
    psp_app_not_available, upi_app_technical_error, request_timed_out, server_error,
    gateway, internal, network, beneficiary_bank, business]
  declined: [insufficient_funds, incorrect_otp, incorrect_pin, incorrect_cvv, card_expired, payment_cancelled,
    card_declined,
    customer]
