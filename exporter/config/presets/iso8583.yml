# ISO 8583: the response code (data element 39), with two characters or three digits.
# The outcomes are model-labelled, from secondary sources, and were not checked against a live network.
# Networks redefine codes: compare this with your network's own table.
fields:  # the standard has no JSON form, so these are common names
  order_id: [order_id, rrn, de37, "37"]
  status:
    # Reversals and echo tests also return 00.
    - {value: NOT_A_PAYMENT, when: {mti: "*"}, unless: {mti: ["0110", "0210", "110", "210", "1110", "1210"]}}
    - response_code
    - de39
    - "39"
    - status
  # Data element 7 has no year, so the broker's timestamp or the time of arrival is used, unless you add `time`.
  amount: [de4, "4"]
  currency: [de49, "49", currency]
amount_unit: minor

# Single-digit codes cover producers that send the code as a number, which drops the leading zero.
statuses:
  success: ["00", "0", "08", "8", "10", "11", "000"]
  pending: ["09", "9", "923"]
  ignore: ["NOT_A_PAYMENT", "18", "24", "25", "26", "27", "29", "95", "400", "499", "500", "900", "901", "914"]

reasons:
  # Network errors, and merchant-side errors, which also require action.
  fail: ["06", "6", "19", "20", "22", "28", "31", "68", "90", "91", "92", "96", "32", "03", "3", "13", "23", "30",
    "40", "58", "94", "903", "905", "906", "907", "908", "909", "910", "911", "912", "915", "916", "917", "918",
    "919", "920", "921", "922", "950", "109", "110", "113", "115", "120", "902", "904", "913"]
  # Customer-side declines, and issuer declines without a specific cause, such as 05.
  declined: ["01", "1", "02", "2", "04", "4", "05", "5", "07", "7", "12", "14", "15", "21", "33", "34", "35", "36",
    "37", "38", "39", "41", "42", "43", "51", "52", "53", "54", "55", "56", "57", "59", "61", "62", "63", "65", "75",
    "93", "100", "101", "102", "103", "104", "105", "106", "107", "108", "111", "112", "114", "116", "117", "118",
    "119", "121", "122", "123", "124", "125", "126", "127", "128", "129", "200", "201", "202", "203", "204", "205",
    "206", "207", "208", "209"]
  closed: ["17"]
