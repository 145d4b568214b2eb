# Adyen: standard webhooks, and the `resultCode` and refusal reasons of the synchronous API.
# The outcomes are model-labelled, and were not checked against the live service.
each: notificationItems[].NotificationRequestItem
fields:
  order_id: merchantReference
  status:
    # `success` is text, and means only that the operation succeeded: it is "true" on a refund and on a closed offer.
    - {join: [eventCode, success], when: {eventCode: AUTHORISATION}}
    - {value: ignore, when: {eventCode: "*", success: false}}
    - eventCode
    - resultCode
  reason:
    # On success, `reason` holds the approval code and the card's last digits and expiry.
    - {path: reason, when: {eventCode: AUTHORISATION, success: false}, unless: {reason: "null"}}
    - refusalReason
  time: [eventDate, time]
  amount: amount.value
  currency: amount.currency
  # `paymentMethod` is text in a webhook, and an object in a reply. For a card it is the brand, such as visa.
  method: [paymentMethod.brand, paymentMethod.type, paymentMethod, method]
  # These are sent only if they are enabled in the webhook's additional settings.
  country: [additionalData.issuerCountry, additionalData.cardIssuingCountry, country]
  issuer: [additionalData.cardIssuingBank, issuer]
amount_unit: minor
currency_decimals: {CLP: 2, CVE: 0, IDR: 0, ISK: 2}  # Adyen's exceptions to ISO 4217

statuses:
  success: ["AUTHORISATION:true", Authorised, PartiallyAuthorised, Success]
  fail: ["AUTHORISATION:false", Error]
  closed: [OFFER_CLOSED, CANCELLATION, TECHNICAL_CANCEL, EXPIRE]
  pending: [Received, Pending, RedirectShopper, IdentifyShopper, ChallengeShopper, PresentToShopper]
  ignore: [REFUND, CANCEL_OR_REFUND, REFUND_FAILED, REFUNDED_REVERSED, REFUND_WITH_DATA, POSTPONED_REFUND,
    VOID_PENDING_REFUND, CAPTURE, CAPTURE_FAILED, AUTHORISATION_ADJUSTMENT, MANUAL_REVIEW_ACCEPT, MANUAL_REVIEW_REJECT,
    HANDLED_EXTERNALLY, CHARGEBACK, CHARGEBACK_REVERSED, SECOND_CHARGEBACK, NOTIFICATION_OF_CHARGEBACK,
    NOTIFICATION_OF_FRAUD, REQUEST_FOR_INFORMATION, INFORMATION_SUPPLIED, ISSUER_COMMENTS,
    ISSUER_RESPONSE_TIMEFRAME_EXPIRED, DISPUTE_DEFENSE_PERIOD_ENDED, PREARBITRATION_OPEN, PREARBITRATION_WON,
    PREARBITRATION_LOST, PREARBITRATION_ACCEPTED, PREARBITRATION_DECLINED, PREARBITRATION_ISSUER_WITHDRAWN,
    SCHEME_ARBITRATION, SCHEME_ARBITRATION_WON, SCHEME_ARBITRATION_LOST, AUTHENTICATION, AUTORESCUE, CANCEL_AUTORESCUE,
    ORDER_OPENED, ORDER_CLOSED, RECURRING_CONTRACT, REPORT_AVAILABLE, PAYOUT_DECLINE, PAYOUT_EXPIRE, PAYOUT_THIRDPARTY,
    PAIDOUT_REVERSED, ACH_NOTIFICATION_OF_CHANGE, DIRECT_DEBIT_NOTICE_OF_CHANGE_NOTIFICATION, AuthenticationFinished,
    AuthenticationNotRequired]

code_prefix: '[\d_]+[\s:.-]+'
# Each refusal by its number and by its text.
reasons:
  fail: [4, Acquirer Error, 9, Issuer Unavailable, 39, RReq not received from DS, 42, 3DS Authentication Error,
    19, Pin validation not possible,
    # Merchant-side errors, which also require action.
    7, Invalid Amount, 21, Not Submitted, 46]
  declined: [5, Blocked Card, 6, Expired Card, 8, Invalid Card Number, 10, Not supported, 11, 3D Not Authenticated,
    12, Not enough balance, 14, Acquirer Fraud, 17, Invalid Pin, 18, Pin tries exceeded, 20, FRAUD, 22, FRAUD-CANCELLED,
    23, Transaction Not Permitted, 24, CVC Declined, 25, Restricted Card, 26, Revocation Of Auth,
    28, Withdrawal amount exceeded, 29, Withdrawal count exceeded, 31, Issuer Suspected Fraud, 32, AVS Declined,
    38, Authentication required, 33, 34, 35, 36, 37, 40, 41, 43, 44, 45,
    # Issuer declines without a specific cause.
    2, Refused, 3, Referral, 27, Declined Non Generic]
  closed: [15, Cancelled, 16, Shopper Cancelled]
