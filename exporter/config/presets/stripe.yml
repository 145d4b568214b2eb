# Stripe: webhook events about PaymentIntents, Charges and Checkout Sessions.
# The outcomes are model-labelled, and were not checked against the live service. The decline codes are not complete.
fields:
  # The intent's id comes first, so that its charge and its session are the same order.
  order_id: [data.object.payment_intent, data.object.id]
  status:
    - {value: ignore, when: {livemode: false}}
    - {join: [type, data.object.payment_status], when: {type: checkout.session.completed}}
    - {path: type, when: {type: ["payment_intent.*", "charge.*", "checkout.session.*"]}}
    - {value: ignore, when: {type: "*"}}
  reason:
    - data.object.last_payment_error.decline_code
    - data.object.last_payment_error.code
    - {path: data.object.outcome.reason, when: {type: charge.failed}}
    - data.object.failure_code
  time: created  # the object's own `created` is its creation time
  amount: [data.object.amount, data.object.amount_total]
  currency: [data.object.currency, currency]
  # A PaymentIntent describes the card only after a failure, so each of its slices would have no successes.
  # These therefore come from the Charge, which has them in both cases.
  method:
    - data.object.payment_method_details.type
    - {path: "data.object.payment_method_types[0]", unless: {"data.object.payment_method_types[1]": "*"}}
    - method
  country: [data.object.payment_method_details.card.country, data.object.payment_method_details.card_present.country,
    data.object.payment_method_details.sepa_debit.country, country]
  issuer: [data.object.payment_method_details.card.issuer, data.object.payment_method_details.card_present.issuer,
    data.object.payment_method_details.ideal.bank, data.object.payment_method_details.us_bank_account.bank_name, issuer]
amount_unit: minor
currency_decimals: {ISK: 2, MGA: 0, UGX: 2}  # Stripe's exceptions to ISO 4217

statuses:
  success: [payment_intent.succeeded, payment_intent.amount_capturable_updated, charge.succeeded,
    checkout.session.async_payment_succeeded, "checkout.session.completed:paid", succeeded, requires_capture]
  fail: [payment_intent.payment_failed, charge.failed, failed]
  # This event has no reason, so it must not take precedence over the PaymentIntent's event, which has one.
  unknown: [checkout.session.async_payment_failed]
  closed: [payment_intent.canceled, charge.expired, checkout.session.expired, canceled]
  pending: [payment_intent.created, payment_intent.processing, payment_intent.requires_action,
    payment_intent.partially_funded, charge.pending, checkout.session.completed, "checkout.session.completed:unpaid",
    requires_payment_method, requires_confirmation, requires_action, processing]
  ignore: [charge.refunded, charge.refund.updated, refund.created, refund.updated, refund.failed, charge.captured,
    charge.updated, charge.dispute.created, charge.dispute.updated, charge.dispute.closed,
    charge.dispute.funds_withdrawn, charge.dispute.funds_reinstated, "checkout.session.completed:no_payment_required"]

# With a reason, this is the state after a failed attempt.
failed_with_reason: [requires_payment_method]

reasons:
  fail: [issuer_not_available, processing_error, reenter_transaction, testmode_decline, duplicate_transaction]
  declined: [authentication_required, card_not_supported, card_velocity_exceeded, currency_not_supported,
    do_not_try_again, expired_card, fraudulent, incorrect_number, incorrect_cvc, incorrect_pin, incorrect_zip,
    insufficient_funds, invalid_account, invalid_amount, invalid_cvc, invalid_expiry_month, invalid_expiry_year,
    invalid_number, invalid_pin, lost_card, merchant_blacklist, new_account_information_available, not_permitted,
    offline_pin_required, online_or_offline_pin_required, pickup_card, pin_try_exceeded, restricted_card,
    revocation_of_all_authorizations, revocation_of_authorization, security_violation, service_not_allowed, stolen_card,
    stop_payment_order, transaction_not_allowed, withdrawal_count_limit_exceeded,
    payment_intent_authentication_failure, highest_risk_level, elevated_risk_level, rule,
    # Issuer declines without a specific cause.
    card_declined, generic_decline, do_not_honor, try_again_later, approve_with_id, call_issuer, no_action_taken]
