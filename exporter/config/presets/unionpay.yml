# UnionPay's online gateway (5.x): notifications and query replies, decoded into JSON.
# The outcomes are model-labelled, and were not checked against the live service. Newer codes may exist.
# A redirect payment is notified only on success: send query results and timeouts too.
timezone: Asia/Shanghai
fields:
  order_id: orderId
  status:
    # Voids and refunds also report 00. Type 01 is a purchase, and 00 a query.
    - {value: NOT_A_PURCHASE, when: {txnType: "*"}, unless: {txnType: ["01", "1", "00", "0"]}}
    - origRespCode
    # In a query response, `respCode` is the status of the query itself.
    - {value: NOT_A_PURCHASE, when: {txnType: ["00", "0"]}}
    - respCode
  # No field holds the result's time: `txnTime` and `traceTime` say when the order was sent.
  # So the broker's timestamp or the time of arrival is used, unless you add `time`.
  amount: txnAmt
  currency: [currencyCode, {value: CNY}]
  issuer: [issInsCode, issuer]
amount_unit: minor

# Single-digit codes cover producers that send the code as a number, which drops the leading zero.
statuses:
  success: ["00", "0", A6, "74", "75"]
  pending: ["03", "04", "05", "3", "4", "5", "70"]
  ignore: [NOT_A_PURCHASE, "34", "41", "98"]

reasons:
  fail: ["02", "2", "39", "01", "1", "30", "38", "42", "99",
    # Merchant-side errors, which also require action.
    "10", "11", "12", "13", "14", "31", "32", "35", "36", "37"]
  declined: ["33", "40", "60", "61", "62", "63", "64", "65", "66", "67", "68", "69", "71", "72", "73", "76", "77", "78",
    "79", "80"]
