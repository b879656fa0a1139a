"""Finds the secrets that can be told by their shape in free text, such as an error's message or a URL.

The text may be long and awkward, so each repetition is bounded, or else possessive and never read again.
"""

import re
from collections.abc import Iterator
from typing import TypeAlias

from sagaops_engine.values.secret_keys import SecretKeys, names_an_id
from sagaops_engine.values.url_passwords import url_password_spans

Span: TypeAlias = tuple[int, int]

_NAME = r"(?:(?i:api|access|private|secret|card|security)\ )?[A-Za-z_][\w.\[\]-]{0,80}+"
_NAME_BEFORE_VALUE = re.compile(
    rf"""
      (?:(?<![\w.-])|(?<=%3F)|(?<=%26)) (?P<setting>{_NAME})
        (?P<sign> \\{{0,3}}["']?\ {{0,3}} (?:=>?(?!=) | :(?![:/])) | %3[Dd] ) [ \t]{{0,8}}
    | \(b?["'] (?P<pair>{_NAME}) ["'],\ ?
    | (?<![\w-]) -- (?P<option>{_NAME}) (?:=|["'],\ ?|\ (?!-))
    | < (?P<element>{_NAME}) >
    """,
    re.VERBOSE,
)
_VALUE = re.compile(
    r"""
      [bru]?(?: "(?P<double>(?:\\.|[^"\\\n])*+) | '(?P<single>(?:\\.|[^'\\\n])*+) )
    | \\{1,3}["'] (?P<escaped>[^"'\\\n]*+)
    | (?P<container> \{[^{}]*+\} | \[[^\[\]]*+\] | [{\[].*+ )
    | (?P<bare> (?:(?i:Bearer|Basic|Token)\ )? [^\s&"'<]*+ )
    """,
    re.VERBOSE,
)
_REST_OF_HEADER = re.compile(r"""[^\n\r"'\\]*+""")
_NO_SECRET = re.compile(r"(?i:none|null|true|false)|\{[\w.]*\}|\[\]|%s|\*+|")
_SECRET_IN_A_QUERY = re.compile(r"(?i)key|auth|sig|.*signature")
_PASSWORD_LABEL = re.compile(r"(?i).*(?:password|passwd|passphrase|pwd|secret)")
_CLASS_NAME = re.compile(r"(?:\w+\.)*(?:[A-Z][a-z]+){2,}")
_CLOSING_PUNCTUATION = ".,;:)]}>"

_TOKEN = re.compile(
    r"""
    (?=[Bbsrwgxe-])(?<![\w-])(?:
      Bearer\ (?!(?i:tokens?|auth[a-z]*|realm|error|scheme|header|is|was)(?![\w.~+/-]\w))(?P<bearer>[\w.~+/=-]++)
    | bearer\ (?![a-z]++(?![\w~+/=-]))(?P<lower>[\w.~+/=-]++)
    | (?P<issued> (?:[sr]k_(?:live|test)_|whsec_|gh[opsur]_|github_pat_|xox[abps]-)[\w-]{8,}+ | sk-[\w-]{20,}+ )
    | (?P<jwt> eyJ[\w-]{8,}+\.[\w.-]++ )
    | -----BEGIN\ [A-Z\ ]{0,20}PRIVATE\ KEY----- (?P<pem>(?:[^-]++|-(?!----))*+)
    )
    """,
    re.VERBOSE,
)

# A lookahead, so that a group of four digits just before a card number does not hide it.
_CARD_DIGITS = re.compile(
    r"(?=[2-6])(?<!\w)(?<!\d[.-])"
    r"(?=(\d{13,19}+|\d{4}([ -])(?:\d{4}\2\d{4}\2\d{4}|\d{6}\2\d{4,5}+))(?!\w|\.\d|-\w{4}))",
    re.ASCII,
)
_ISSUED_CARD = re.compile(
    r"4\d{12}(?:\d{3}){0,2}"  # Visa
    r"|(?:5[0-8]|2(?:2[2-9]|[3-6]\d|7[0-2]))\d{13,14}(?<=\d{16})"  # Mastercard and Maestro
    r"|3[47]\d{13}|3[0689]\d{12}(?:\d\d)?|35\d{14}"  # American Express, Diners Club, JCB
    r"|6\d{15}(?:\d{3})?"  # Discover and UnionPay
)
_LABEL_LENGTH = 32

_SOURCE_LINES = re.compile(r'^([ |]*+)File ".*+\n((?:\1  .*+\n?)*+)', re.MULTILINE)
_LITERAL_OR_COMMENT = re.compile(r"""'((?:\\.|[^'\\\n])*+)'?|"((?:\\.|[^"\\\n])*+)"?|\#(.*+)""")
_ASSIGNED_NAME = re.compile(r"""(\w+)["']?\]? ?[=:] ?[bru]?$""")


def secret_spans(text: str, keys: SecretKeys) -> list[Span]:
    """Where the secrets are, in no order. They may overlap."""
    spans = [*url_password_spans(text), *_tokens(text), *_card_numbers(text)]
    position = 0
    for frame in _SOURCE_LINES.finditer(text) if 'File "' in text else ():
        spans += _named_values(text, position, frame.start(), keys)
        spans += _in_source(text, *frame.span(2), keys)
        position = frame.end()
    return [*spans, *_named_values(text, position, len(text), keys)]


def _in_source(text: str, start: int, end: int, keys: SecretKeys) -> Iterator[Span]:
    """In a traceback's lines of source, only a literal or a comment can hold a secret. The rest is code."""
    for literal in _LITERAL_OR_COMMENT.finditer(text, start, end):
        inside = literal.span(literal.lastindex or 0)
        assigned = _ASSIGNED_NAME.search(text, max(start, literal.start() - _LABEL_LENGTH), literal.start())
        if assigned and keys.is_secret(assigned[1]):
            yield inside
        else:
            yield from _named_values(text, *inside, keys)


def _named_values(text: str, position: int, end: int, keys: SecretKeys) -> Iterator[Span]:
    """Such as `?api_key=…`, `password=…`, `'token': '…'`, `X-Api-Key: …` and `--password …`."""
    while named := _NAME_BEFORE_VALUE.search(text, position, end):
        position = named.end()
        name = named["setting"] or named["pair"] or named["option"] or named["element"]
        is_in_query = text.endswith(("?", "&"), 0, named.start())
        if keys.is_secret(name) or (is_in_query and _SECRET_IN_A_QUERY.fullmatch(name)):
            start, position, is_secret = _value_after(named, name, end)
            if is_secret:
                yield start, position


def _value_after(named: re.Match[str], name: str, end: int) -> tuple[int, int, bool]:
    """Its start and end, and whether it can be a secret."""
    text, after_colon = named.string, named["sign"] == ":"
    found = _VALUE.match(text, named.end(), end)
    assert found and found.lastgroup
    start, value = found.start(found.lastgroup), found[found.lastgroup]
    if found.lastgroup == "bare":
        if after_colon and name.lower().endswith(("cookie", "authorization")):
            header = _REST_OF_HEADER.match(text, start, end)
            assert header
            return start, header.end(), bool(header[0])
        value = value.rstrip(_CLOSING_PUNCTUATION)
        if after_colon and _reads_as_prose(name, value):
            return start, start, False
    return start, start + len(value), not _NO_SECRET.fullmatch(value)


def _reads_as_prose(name: str, value: str) -> bool:
    """As "invalid token: expired" and "WrongPassword: Try again" do."""
    is_word = value.isalpha() and len(value) < 16 and value[1:].islower()
    return is_word and (not _PASSWORD_LABEL.fullmatch(name) or bool(_CLASS_NAME.fullmatch(name)))


def _tokens(text: str) -> Iterator[Span]:
    for found in _TOKEN.finditer(text):
        yield found.span(found.lastgroup or 0)


def _card_numbers(text: str) -> Iterator[Span]:
    for found in _CARD_DIGITS.finditer(text):
        start = found.start()
        if is_card_number(found[1]) and not names_an_id(text[max(0, start - _LABEL_LENGTH) : start]):
            yield found.span(1)


def is_card_number(text: str) -> bool:
    """Whether a card network issues numbers of this prefix and length, and the check digit is right (Luhn)."""
    digits = text.replace(" ", "").replace("-", "")
    if not _ISSUED_CARD.fullmatch(digits):
        return False
    doubled = (sum(divmod(2 * int(digit), 10)) for digit in digits[-2::-2])
    return (sum(map(int, digits[::-2])) + sum(doubled)) % 10 == 0
