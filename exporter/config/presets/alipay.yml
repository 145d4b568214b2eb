# Alipay: the asynchronous notification, decoded from its form into JSON, and the codes of the synchronous API.
# The outcomes are model-labelled, and were not checked against the live service. The error codes are not complete.
# Alipay never notifies a failure: send synchronous errors and timeouts too.
timezone: Asia/Shanghai  # despite the `gmt_` prefix of its field names
fields:
  order_id: out_trade_no
  status:
    # A refund is notified as TRADE_SUCCESS or TRADE_CLOSED. `refund_fee` proves nothing: it may be 0.00.
    - {value: REFUND, when: {gmt_refund: "*"}}
    - {value: REFUND, when: {gmt_refund_pay: "*"}}  # the reply to a refund, whose code is 10000
    - trade_status
    - {value: TRADE_SUCCESS, when: {code: "10000", gmt_payment: "*"}}  # the reply to a point-of-sale payment
    - code
  reason: sub_code
  time:  # never `notify_time`, which is the time of the resend
    - {path: gmt_close, when: {trade_status: TRADE_CLOSED}}
    - gmt_payment
    - send_pay_date
    - {path: gmt_create, when: {trade_status: WAIT_BUYER_PAY}}
    - time
  amount: total_amount
  currency: [trans_currency, currency, {value: CNY}]

statuses:
  success: [TRADE_SUCCESS, TRADE_FINISHED]
  fail: ["40004", "20000"]
  closed: [TRADE_CLOSED]
  pending: [WAIT_BUYER_PAY, "10003", "10000"]  # 10000 means that the API call succeeded, not that the buyer paid
  ignore: [REFUND]
repeats: [TRADE_FINISHED]  # also sent when the refund period ends, with the time of the payment

code_prefix: '(aop\.)?ACQ\.'
reasons:
  fail: [SYSTEM_ERROR, PAYMENT_FAIL, PULL_MOBILE_CASHIER_FAIL, PAYMENT_REQUEST_HAS_RISK,
    # Merchant-side errors, which also require action.
    INVALID_PARAMETER, ACCESS_FORBIDDEN, EXIST_FORBIDDEN_WORD, PARTNER_ERROR, TOTAL_FEE_EXCEED, CONTEXT_INCONSISTENT,
    BEYOND_PAY_RESTRICTION, BEYOND_PER_RECEIPT_RESTRICTION, SELLER_BEEN_BLOCKED, INVALID_STORE_ID]
  declined: [BUYER_BALANCE_NOT_ENOUGH, BUYER_BANKCARD_BALANCE_NOT_ENOUGH, ERROR_BALANCE_PAYMENT_DISABLE,
    PAYMENT_AUTH_CODE_INVALID, BUYER_SELLER_EQUAL, TRADE_BUYER_NOT_MATCH, BUYER_ENABLE_STATUS_FORBID,
    MOBILE_PAYMENT_SWITCH_OFF, BUYER_PAYMENT_AMOUNT_DAY_LIMIT_ERROR, BUYER_PAYMENT_AMOUNT_MONTH_LIMIT_ERROR,
    ERROR_BUYER_CERTIFY_LEVEL_LIMIT, NO_PAYMENT_INSTRUMENTS_AVAILABLE]
  # A repeated call, or a query about a code that the buyer has not scanned.
  ignore: [TRADE_HAS_SUCCESS, TRADE_HAS_CLOSE, TRADE_NOT_EXIST]
