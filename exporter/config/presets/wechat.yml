# WeChat Pay: v2 messages, decoded from XML into JSON, and the decrypted `resource` of v3, alone or in its envelope.
# The outcomes are model-labelled, and were not checked against the live service. The error codes are not complete.
# The callback comes on success: send synchronous errors, query results and timeouts too.
timezone: Asia/Shanghai
fields:
  order_id: [out_trade_no, resource.out_trade_no]
  status:
    # A refund uses the same status values as a payment, such as SUCCESS.
    - {value: REFUND, when: {event_type: "REFUND.*"}}
    - {value: REFUND, when: {out_refund_no: "*"}}
    - {value: REFUND, when: {refund_status: "*"}}
    - {value: REFUND, when: {resource.refund_status: "*"}}
    - trade_state
    - resource.trade_state
    # A response that only creates an order also has SUCCESS.
    - {value: NOTPAY, when: {prepay_id: "*"}}
    - result_code
    - {path: return_code, when: {return_code: FAIL}}  # its SUCCESS refers only to the transport
  reason: err_code
  time: [success_time, resource.success_time, time_end, time]
  amount: [amount.total, resource.amount.total, total_fee]
  currency: [amount.currency, resource.amount.currency, fee_type, {value: CNY}]
  method: [trade_type, resource.trade_type, method]
  issuer: [bank_type, resource.bank_type, issuer]
amount_unit: minor

statuses:
  success: [SUCCESS, TRANSACTION.SUCCESS]
  fail: [FAIL, PAYERROR]
  closed: [CLOSED, REVOKED]
  pending: [NOTPAY, USERPAYING, ACCEPT]
  ignore: [REFUND, REFUND.SUCCESS, REFUND.ABNORMAL, REFUND.CLOSED, REFUNDCLOSE, ABNORMAL, CHANGE]

reasons:
  fail: [SYSTEMERROR, BANKERROR, TRADE_ERROR, RULELIMIT,
    # Merchant-side errors, which also require action.
    NOAUTH, PARAM_ERROR, LACK_PARAMS, SIGNERROR, XML_FORMAT_ERROR, NOT_UTF8, POST_DATA_EMPTY, REQUIRE_POST_METHOD,
    APPID_NOT_EXIST, MCHID_NOT_EXIST, APPID_MCHID_NOT_MATCH, OUT_TRADE_NO_USED]
  declined: [NOTENOUGH, NOTSUPORTCARD, AUTHCODEEXPIRE, AUTH_CODE_ERROR, AUTH_CODE_INVALID, BUYER_MISMATCH]
  closed: [ORDERCLOSED, ORDERREVERSED]
  pending: [USERPAYING]
  ignore: [ORDERPAID]
