# PayPal: webhook events of the REST API v2, and the statuses of captures, authorisations and orders.
# The outcomes are model-labelled, and were not checked against the live service. The processor codes are a selection.
fields:
  # PayPal's order id comes first: an order's events and its capture's then name the same order.
  order_id: [resource.supplementary_data.related_ids.order_id, resource.order_id,
    {path: resource.id, when: {event_type: "CHECKOUT.*"}}, resource.invoice_id, resource.custom_id, resource.id]
  status:  # never `resource.status`: a refund's is COMPLETED too
    - {path: event_type, when: {event_type: ["PAYMENT.CAPTURE.*", "PAYMENT.AUTHORIZATION.*", CHECKOUT.ORDER.APPROVED,
        CHECKOUT.PAYMENT-APPROVAL.REVERSED]}}
    # Version 1 events are not covered. They stay unmapped, so that this is noticed.
    - {path: event_type, when: {event_type: "PAYMENT.SALE.*"}}
    - {value: ignore, when: {event_type: "*"}}
  reason: resource.processor_response.response_code
  time: [resource.update_time, resource.create_time, create_time]
  amount:
    - resource.amount.value
    # An order with several purchase units has no total.
    - {path: "resource.purchase_units[0].amount.value", unless: {"resource.purchase_units[1]": "*"}}
  currency: [resource.amount.currency_code, "resource.purchase_units[0].amount.currency_code"]

# Statuses without a prefix are capture statuses. An order's COMPLETED may hide a declined payment, so send the capture's status.
# CREATED is not listed: it is success for an authorisation and pending for an order.
# DECLINED keeps its default meaning, `declined`, unless its reason maps to `fail`.
statuses:
  success: [PAYMENT.CAPTURE.COMPLETED, PAYMENT.AUTHORIZATION.CREATED, COMPLETED, CAPTURED, PARTIALLY_CAPTURED]
  fail: [PAYMENT.CAPTURE.DECLINED, PAYMENT.CAPTURE.DENIED, DENIED, FAILED]
  closed: [PAYMENT.AUTHORIZATION.VOIDED, CHECKOUT.PAYMENT-APPROVAL.REVERSED, VOIDED]
  pending: [PAYMENT.CAPTURE.PENDING, CHECKOUT.ORDER.APPROVED, PENDING, SAVED, APPROVED, PAYER_ACTION_REQUIRED]
  ignore: [PAYMENT.CAPTURE.REFUNDED, PAYMENT.CAPTURE.REVERSED, CHECKOUT.ORDER.COMPLETED, REFUNDED, PARTIALLY_REFUNDED]

reasons:
  fail: ["0800", "0960", "5910", "5920", "8000", "8010", "8100", "8110", "8220", PPER, PPNT]
  declined: ["5110", "5120", "5400", "5650", "9500", "9520", INSTRUMENT_DECLINED,
    # Issuer declines without a specific cause.
    "0500", "5100", "9100", "9600"]
