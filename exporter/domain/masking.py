"""Masks sensitive data in text from events before it is stored or shown.

An allow-list accepts short numbers, words and short codes, and everything else is masked. That includes card numbers,
full phone numbers, email addresses, long keys and URLs. Masking is idempotent.
"""

import hashlib
import re
import unicodedata
from collections.abc import Callable
from functools import lru_cache

from exporter.domain.escaping import escape_control_characters

NUMBER_MASK = "[number]"
TEXT_MASK = "[redacted]"
MAX_CODE_LENGTH = 64
_MAX_INSPECTED_LENGTH = 4 * MAX_CODE_LENGTH
# The shortest card number has 12 digits, so none is left unmasked even with words between its digits.
_MAX_DIGIT_COUNT = 11
_MAX_IRREGULAR_CHARACTERS_IN_WORD = 4
_MAX_LETTERS_PER_VOWEL = 3
# A tag has 17 bits. That distinguishes names, and reveals about as much of a card number as its last four digits.
_TAG_ALPHABET = "bcdfghjklmnpqrstvwxz"
_TAG_LENGTH = 4
# Holds the subchannels and the reasons of one scrape.
_CACHE_SIZE = 16_384

# The patterns below match the output of _normalize_text(), which replaces every non-ASCII letter with this one.
_OTHER_LETTER = "文"
# Marks truncated text. No allowed token contains it.
_TRUNCATION_MARKER = "^"

# Digits are one number unless a letter separates them.
_NUMBER = re.compile(r"\d(?:[\W_]*+\d)*+")
_NUMBER_IN_CODE = re.compile(r"\d{1,8}|\d(?:\D*\d){1,5}|\d{3}\.\d{3}\.\d{3}|\d{3}\.0\d\d\.\d{2,4}")
_NUMBER_IN_NAME = re.compile(r"\d{1,10}|\d(?:\D*\d){1,8}")

# An address is one token, with any spaces around its @. Scripts that have no spaces end a token, too.
_CODE_TOKEN = re.compile(rf"(?<![^ ])[^ @]*+(?: *+@ *+[^ @]*+)+|[^ {_OTHER_LETTER}]+")
_CODE_CHARACTERS = re.compile(r"""=?(?:[\w.,:;!?'"`()\[\]<>#$&*+|\\-]|/(?!/)|%(?!\w)|=(?=\d))*""", re.ASCII)
_ALPHANUMERIC_RUN = re.compile(r"[A-Za-z0-9]+")
_SHORT_CODE = re.compile(r"(?=.{1,8}$)(?:[a-z]*\d*[a-z]*|[a-z]?[A-Z]*\d*[A-Z]*)|[A-Z]{0,4}\d+|[A-Z]{5,10}\d{1,4}")
_CAMEL_CASE_SEGMENT = re.compile(r"^[a-z]+|[A-Z][a-z]+|.")
_WORD = re.compile(r"(?=(?i:.*[aeiouy]))(?!(?i:.*[^aeiouy]{6}))(?:[a-z]{2,15}|[A-Z][a-z]{1,19}|[A-Z]{9,15})")
# As in INSUFFICIENTFUNDS. Application passwords are 16 lower-case letters.
_JOINED_WORDS = re.compile(r"(?!(?i:.*[^aeiouy]{5}))(?:[A-Z]{16,24}|[a-z]{17,24})")
_VOWEL = re.compile(r"[aeiouy]", re.IGNORECASE)
# As in HTTPSConnectionPool.
_WORDS_WITH_ACRONYMS = re.compile(r"(?:[A-Z]{0,5}[A-Z](?=[a-z]?[aeiouy])[a-z]{3,15}+)++[A-Z]{0,5}\d{0,2}")

_NAME_TOKEN = re.compile(r"[^ ]+(?: +@ +[^ ]+)*")
# A generated id, as in acct_1Nv0FGQ9RKHgCVdK, or a name without its spaces.
_RUN_IN_NAME = re.compile(r".{1,16}|[a-z]+|[A-Z]+")
# A handle such as @okaxis starts with its @; an address has it inside.
_NAME_CHARACTERS = re.compile(r"(?:[^@/%]|(?<![^:;,])@|/(?!/)|%(?!\d\d))+")

# An alert's description lists reasons with counts, as in `91 (600), 96 (180).`, and subchannels with percentages.
_LIST_LINE = re.compile(r"(?P<title>[^:]+: )(?P<items>.+ \(\d{1,9}(?:\.\d+)?(?P<percent_sign>%?)\)\.)")
_ITEM_END = re.compile(r"( \(\d{1,9}(?:\.\d+)?%?\)(?:, |\.$))")


@lru_cache(maxsize=_CACHE_SIZE)
def _normalize_character(character: str) -> str:
    category = unicodedata.category(character)[0]
    if category == "N":
        return "0"
    compatible = unicodedata.normalize("NFKC", character)
    if compatible.isascii() and (compatible.isalpha() or compatible == "@"):
        return compatible[0]
    return _OTHER_LETTER if category in "LM" else " "


def _normalize_text(text: str) -> str:
    """Returns text of the same length, so that the span of a match applies to both."""
    if text.isascii():
        return text
    return "".join(character if character.isascii() else _normalize_character(character) for character in text)


def _mask_matches(text: str, pattern: re.Pattern[str], is_allowed: Callable[[str], object], mask: str) -> str:
    fragments = []
    position = 0
    for match in pattern.finditer(_normalize_text(text)):
        if not is_allowed(match[0]):
            fragments += [text[position : match.start()], mask]
            position = match.end()
    return "".join([*fragments, text[position:]])


def _is_word_or_short_code(run: str) -> bool:
    """True for `TIMEOUT`, `RedirectShopper` and `N7`. A generated key is long, and its segments are not words."""
    if _SHORT_CODE.fullmatch(run) or _WORD.fullmatch(run) or _WORDS_WITH_ACRONYMS.fullmatch(run):
        return True
    if _JOINED_WORDS.fullmatch(run):
        return _MAX_LETTERS_PER_VOWEL * len(_VOWEL.findall(run)) >= len(run)
    irregular_segments = (segment for segment in _CAMEL_CASE_SEGMENT.findall(run) if not _WORD.fullmatch(segment))
    return sum(map(len, irregular_segments)) <= _MAX_IRREGULAR_CHARACTERS_IN_WORD


def _is_code_token(token: str) -> bool:
    runs = _ALPHANUMERIC_RUN.findall(token)
    return bool(_CODE_CHARACTERS.fullmatch(token)) and all(map(_is_word_or_short_code, runs))


def _is_name_token(token: str) -> bool:
    if not _NAME_CHARACTERS.fullmatch(token) or sum(map(str.isdigit, token)) > _MAX_DIGIT_COUNT:
        return False
    runs = _ALPHANUMERIC_RUN.findall(token)
    return all(_RUN_IN_NAME.fullmatch(run) or _is_word_or_short_code(run) for run in runs)


def _mask_phrase(text: str) -> str:
    text = _mask_matches(text, _NUMBER, _NUMBER_IN_CODE.fullmatch, NUMBER_MASK)
    return _mask_matches(escape_control_characters(text), _CODE_TOKEN, _is_code_token, TEXT_MASK)


def mask_code(text: str) -> str:
    """Returns a status or a reason as a label: on one line, and of at most MAX_CODE_LENGTH characters."""
    if len(text) > _MAX_INSPECTED_LENGTH:
        # The marker causes the truncated token to be masked, since it may be the start of a secret.
        text = text[:_MAX_INSPECTED_LENGTH] + _TRUNCATION_MARKER
    return _mask_bounded_code(text)


@lru_cache(maxsize=_CACHE_SIZE)
def _mask_bounded_code(text: str) -> str:
    label = _mask_phrase(" ".join(text.split()))
    if sum(map(str.isdigit, _normalize_text(label))) > _MAX_DIGIT_COUNT:
        label = _mask_matches(label, _NUMBER, lambda _: False, NUMBER_MASK)
    label = label[:MAX_CODE_LENGTH]
    # An escape adds digits, and truncation may split a word, so masking repeats until the result is stable.
    return label if label == text else _mask_bounded_code(label)


def _mask_name_tokens(name: str) -> str:
    name = _mask_matches(name, _NUMBER, _NUMBER_IN_NAME.fullmatch, NUMBER_MASK)
    return _mask_matches(name, _NAME_TOKEN, _is_name_token, TEXT_MASK)


def _compute_tag(name: str) -> str:
    digest = hashlib.blake2s(name.encode(errors="replace"), digest_size=_TAG_LENGTH).digest()
    return "".join(_TAG_ALPHABET[byte % len(_TAG_ALPHABET)] for byte in digest)


@lru_cache(maxsize=_CACHE_SIZE)
def mask_name(name: str) -> str:
    """Masks a channel or subchannel name. A masked name ends in a short hash, so distinct names stay distinct."""
    masked_name = _mask_name_tokens(name)
    return name if masked_name == name else f"{masked_name}-{_compute_tag(name)}"


@lru_cache(maxsize=_CACHE_SIZE)
def is_fully_masked(name: str) -> bool:
    """Whether mask_name() changes `name`, and leaves no letter or digit of it."""
    masked_name = _mask_name_tokens(name)
    remainder = masked_name.replace(NUMBER_MASK, "").replace(TEXT_MASK, "")
    return masked_name != name and not any(map(str.isalnum, remainder))


def mask_alert_text(text: str, masked_labels: dict[str, str], mask_reason: Callable[[str], str]) -> str:
    """Masks the reasons and names in alert text. `masked_labels` maps its label values to their masked forms."""
    labels = sorted(filter(None, masked_labels), key=len, reverse=True)
    label_pattern = re.compile(rf"(?<![^ ])({'|'.join(map(re.escape, labels))})(?=[.,:]?(?: |$))")

    def mask_sentence(sentence: str) -> str:
        fragments = label_pattern.split(sentence)
        fragments[::2] = map(_mask_phrase, fragments[::2])
        fragments[1::2] = (masked_labels[label] for label in fragments[1::2])
        return "".join(fragments)

    def mask_line(line: str) -> str:
        if not (match := _LIST_LINE.fullmatch(line)):
            return mask_sentence(line)
        fragments = _ITEM_END.split(match["items"])
        fragments[::2] = map(mask_name if match["percent_sign"] else mask_reason, fragments[::2])
        return mask_sentence(match["title"]) + "".join(fragments)

    return "\n".join(map(mask_line, text.split("\n")))
