import json

import pytest

from sagaops_engine.values.masking import MASK, SECRET_WORDS, Masker
from sagaops_engine.values.text import storable

MASKER = Masker(SECRET_WORDS)
CARD = "4111111111111111"


@pytest.mark.parametrize(
    "key", ["Password", "db_passwd", "API-Key", "apiKey", "X_AUTH_TOKEN", "cardNumber", "CVV2", "password_check"]
)
def test_secret_keys_are_masked_in_any_spelling(key):
    assert MASKER.mask({"a": [{key: {"b": 1}}]}) == {"a": [{key: MASK}]}


@pytest.mark.parametrize(
    "key",
    [
        "shipping",
        "company",
        "author",
        "key",
        "card_notes",
        "id",
        "number",
        "cvc_check",
        "secret_type",
        "token_expires_at",
        "secretary",
        "max_tokens",
    ],
)
def test_harmless_keys_are_left_alone(key):
    assert MASKER.mask({key: "pass"}) == {key: "pass"}


@pytest.mark.parametrize(("parent", "key"), [("card", "number"), ("cards", "No"), ("api", "key"), ("security", "code")])
def test_a_key_that_was_harmless_under_one_parent_is_still_secret_under_another(parent, key):
    masker = Masker(SECRET_WORDS)
    for _ in range(2):
        assert masker.named_secrets([json.dumps({"order": {key: "plain"}})]) == []
        assert masker.named_secrets([json.dumps({parent: {key: "hidden"}})]) == ["hidden"]


def test_a_secret_is_found_among_more_keys_than_are_remembered():
    masker = Masker(SECRET_WORDS)
    document = json.dumps({f"line_{number}": {"sku": "a"} for number in range(5000)} | {"last": {"pin": 1234}})
    assert [masker.named_secrets([document]) for _ in range(2)] == [[1234], [1234]]
    assert len(masker.keys.harmless) < 5000


def test_a_listed_word_wins_over_a_harmless_ending():
    assert Masker(["pet name"]).mask({"first_pet_name": "Rex", "name": "Ann"}) == {
        "first_pet_name": MASK,
        "name": "Ann",
    }


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        ({"card": {"number": 42, "brand": "visa"}}, {"card": {"number": MASK, "brand": "visa"}}),
        ({"savedCards": [{"number": "42"}]}, {"savedCards": [{"number": MASK}]}),
        ({"note": CARD}, {"note": MASK}),
        ([["Authorization", "x"], ["Accept", "*/*"]], [["Authorization", MASK], ["Accept", "*/*"]]),
        ([{"name": "X-Api-Key", "value": "x"}], [{"name": "X-Api-Key", "value": MASK}]),
    ],
)
def test_a_secret_is_masked_by_where_it_lies_unless_revealed(value, shown):
    assert MASKER.mask({"a": value}) == {"a": shown}
    assert Masker(()).mask({"a": value}) == {"a": value}


@pytest.mark.parametrize(
    "value",
    [
        {"password": None, "token": "", "has_password": True, "credentials": {}},
        {"order_number": CARD, "paymentId": CARD, "order": {"number": 7}},
        ["token", "cash", "card"],
        ["Forgot your password?", "Yes"],
        {"name": "Shipping", "value": 5},
    ],
)
def test_harmless_values_are_left_alone(value):
    assert MASKER.mask(value) == value


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ("401 for url: https://pay.example/v1?api_key=§&page=2", "hunter2"),
        ("https://maps.example/?key=§", "hunter2"),
        ("https://bucket.example/a?X-Amz-Signature=§&b=1", "hunter2"),
        ("https://shop.example/?next=%2Fpay%3Ftoken%3D§", "hunter2"),
        ("postgresql://u:§@h/db", "hun/ter@2"),
        ("postgresql://me@srv:§@h/db", "hunter2"),
        ("https://u:§@h/a@b", "hunter2"),
        ("host=db password=§ user=shop", "hunter2"),
        ("host=db password = '§' user=shop", "hunter 2"),
        ("Server=db;Pwd=§;", "hunter2"),
        ("rejected Bearer § today", "abc.DEF-123"),
        ("Authorization: §\nAccept: */*", "Basic dTpw"),
        ("Cookie: §\nAccept: */*", "a=1; b=2"),
        ("X-Api-Key: §", "hunter2"),
        ("wrong password: §", "swordfish"),
        ("bad API key: §", "hunter2"),
        ("{'id': 7, 'token': '§'}", "it\\'s"),
        ('{"cvc": §, "id": 7}', "123"),
        (r'"{\"secret\":\"§\"}"', "hunter2"),
        ("{'credentials': §, 'id': 7}", "{'user': 'u', 'key': 'k'}"),
        ("Login(user='u', password='§')", "hunter2"),
        ("[(b'x-api-key', b'§')]", "hunter2"),
        ("Command '['psql', '--password', '§']' failed", "hunter2"),
        ("<Password>§</Password>", "hunter2"),
        ("Invalid key provided: §", "sk_live_abcd1234"),
        ("cannot decode §", "eyJhbGciOiJub25lIn0.eyJhIjoxfQ.c2ln"),
        ("-----BEGIN RSA PRIVATE KEY-----§-----END RSA PRIVATE KEY-----", "\nMIIB\n"),
        ("card § was declined", CARD),
        ("order 7 in 2027 §.", "5555 5555 5555 4444"),
        ("declined: §", "3782-822463-10005"),
        ("declined: §", "2223003122003222"),
        ('  File "a.py", line 3, in pay\n    pay(token="§", key=self.key)\nDown', "hunter2"),
        ('  File "a.py", line 3, in pay\n    connect("host=h password=§")\nDown', "hunter2"),
    ],
)
def test_a_secret_in_text_is_masked_and_the_rest_is_kept(text, secret):
    stored, shown = text.replace("§", secret), text.replace("§", MASK)
    assert MASKER.free_text(stored) == MASKER.mask(stored) == MASKER.free_text(shown) == shown
    assert Masker(()).free_text(stored) == stored


@pytest.mark.parametrize(
    "text",
    [
        "https://h:8080/@ann?page=2&token_type=bearer",
        "KeyError: 'token'",
        "auth.InvalidToken: The token has expired",
        "WrongPassword: Try again",
        "invalid token: expired",
        "Bearer token is missing",
        "password=None, cvc_check='pass'",
        "Banking::Token::Issue was refused",
        f"order {CARD} and ORD-{CARD} and {{'payment_id': '{CARD}'}}",
        "4111111111111112 has a wrong check digit",
        "at 1798898672000, 1798898672000004 or 20270102140434",
        f"0.{CARD} and 41111111-1111-1111-1111-111111111111",
        '  File "a.py", line 3, in pay\n    token = connect(password=settings.password)\nDown',
    ],
)
def test_harmless_text_is_left_alone(text):
    assert MASKER.free_text(text) == text


@pytest.mark.parametrize(
    ("document", "text", "shown"),
    [
        ({"token": "opaque"}, "no such thing as opaque", "no such thing as §"),
        ({"card": {"cvc": 737}}, "737 is wrong for order 17371", "§ is wrong for order 17371"),
        ({"credentials": {"keys": ["first", "second"]}}, "first, second", "§, §"),
        ({"password": "a b/é\n"}, "'a b/é\\n' a%20b%2F%C3%A9%0A a b/\\u00e9\\n", "'§' § §"),
        ({"authorization": "Bearer opaque"}, "opaque expired", "§ expired"),
        ({"dsn": "postgresql://u:opaque@h/db"}, "opaque is wrong", "§ is wrong"),
        ({"token": "abcdefghijklmnopqrstuvwxyz"}, "input_value='abcdefg...uvwxyz'", "input_value='§...§'"),
        ({"order_id": CARD}, f"{CARD} is sold out", f"{CARD} is sold out"),
        ({"order_id": CARD, "pan": CARD}, f"{CARD} is declined", "§ is declined"),
    ],
)
def test_a_masked_value_is_masked_where_a_text_quotes_it(document, text, shown):
    assert MASKER.free_text(text, MASKER.known_values([json.dumps(document)])) == shown.replace("§", MASK)


def test_a_secret_that_the_ledger_cut_in_two_is_masked_on_both_sides():
    token = "".join(f"{number:x}" for number in range(4096, 4396))
    shown = MASKER.free_text(storable(f"bad {token}!", 500), MASKER.known_values([json.dumps({"token": token})]))
    assert shown == f"bad {MASK} … 705 characters left out … {MASK}!"
