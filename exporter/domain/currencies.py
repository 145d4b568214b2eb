"""Currency codes, and the decimal places of their minor units."""

# The ISO 4217 list of 2026-01-01, by decimal places. An entry is the alphabetic code followed by the numeric one.
# It adds the offshore yuan, CNH, and recently withdrawn codes that history files have: ANG BGN CUC HRK SLL ZWL.
_ENTRIES_BY_DECIMALS = frozendict(
    {
        0: """
            BIF108 CLP152 DJF262 GNF324 ISK352 JPY392 KMF174 KRW410 PYG600 RWF646 UGX800 UYI940 VND704 VUV548 XAF950
            XOF952 XPF953
        """,
        2: """
            AED784 AFN971 ALL008 AMD051 ANG AOA973 ARS032 AUD036 AWG533 AZN944 BAM977 BBD052 BDT050 BGN975 BMD060 BND096
            BOB068 BOV984 BRL986 BSD044 BTN064 BWP072 BYN933 BZD084 CAD124 CDF976 CHE947 CHF756 CHW948 CNH CNY156 COP170
            COU970 CRC188 CUC931 CUP192 CVE132 CZK203 DKK208 DOP214 DZD012 EGP818 ERN232 ETB230 EUR978 FJD242 FKP238
            GBP826 GEL981 GHS936 GIP292 GMD270 GTQ320 GYD328 HKD344 HNL340 HRK191 HTG332 HUF348 IDR360 ILS376 INR356
            IRR364 JMD388 KES404 KGS417 KHR116 KPW408 KYD136 KZT398 LAK418 LBP422 LKR144 LRD430 LSL426 MAD504 MDL498
            MGA969 MKD807 MMK104 MNT496 MOP446 MRU929 MUR480 MVR462 MWK454 MXN484 MXV979 MYR458 MZN943 NAD516 NGN566
            NIO558 NOK578 NPR524 NZD554 PAB590 PEN604 PGK598 PHP608 PKR586 PLN985 QAR634 RON946 RSD941 RUB643 SAR682
            SBD090 SCR690 SDG938 SEK752 SGD702 SHP654 SLE925 SLL694 SOS706 SRD968 SSP728 STN930 SVC222 SYP760 SZL748
            THB764 TJS972 TMT934 TOP776 TRY949 TTD780 TWD901 TZS834 UAH980 USD840 USN997 UYU858 UZS860 VED926 VES928
            WST882 XAD396 XCD951 XCG532 YER886 ZAR710 ZMW967 ZWG924 ZWL932
        """,
        3: "BHD048 IQD368 JOD400 KWD414 LYD434 OMR512 TND788",
        4: "CLF990 UYW927",
    }
)
_CODE_LENGTH = 3

DECIMALS_BY_CURRENCY = frozendict(
    {entry[:_CODE_LENGTH]: decimals for decimals, entries in _ENTRIES_BY_DECIMALS.items() for entry in entries.split()}
)
CURRENCIES_BY_NUMBER = frozendict(
    {
        entry[_CODE_LENGTH:]: entry[:_CODE_LENGTH]
        for entries in _ENTRIES_BY_DECIMALS.values()
        for entry in entries.split()
        if len(entry) > _CODE_LENGTH
    }
)

_DOLLAR_AND_PESO_CODES = """
    ARS AUD BBD BMD BND BSD BZD CAD CLP COP CUP DOP FJD GYD HKD JMD KYD LRD MXN NAD NZD SBD SGD SRD TTD TWD USD UYU XCD
"""
# The currencies that a sign in an amount may stand for. The signs are in upper case, and normalized with NFKC.
CURRENCIES_BY_SIGN = frozendict(
    {
        "$": tuple(_DOLLAR_AND_PESO_CODES.split()),
        "¥": ("CNY", "CNH", "JPY"),
        "元": ("CNY", "CNH", "TWD", "HKD", "MOP"),
        "KR": ("DKK", "ISK", "NOK", "SEK"),
        "RS": ("INR", "LKR", "MUR", "NPR", "PKR"),
        "€": ("EUR",),
        "£": ("GBP",),
        "₹": ("INR",),
        "₩": ("KRW",),
        "₫": ("VND",),
        "฿": ("THB",),
        "₱": ("PHP",),
        "₦": ("NGN",),
        "₺": ("TRY",),
        "₽": ("RUB",),
        "₴": ("UAH",),
        "₪": ("ILS",),
        "円": ("JPY",),
        "US$": ("USD",),
        "HK$": ("HKD",),
        "NT$": ("TWD",),
        "A$": ("AUD",),
        "CA$": ("CAD",),
        "S$": ("SGD",),
        "R$": ("BRL",),
        "RM": ("MYR",),
        "RMB": ("CNY",),
        "RP": ("IDR",),
        "ZŁ": ("PLN",),
    }
)
