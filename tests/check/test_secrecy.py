import base64
import hashlib
from urllib.parse import quote, quote_plus

import pytest

from ctrlpy.check.messages import Key
from ctrlpy.check.secrecy import Secrecy

URL = 'db://app:hunter2hunter2@db/"shop"\n'


@pytest.mark.parametrize(
    "copy", [URL, URL.strip(), repr(URL), "hunter2hunter2", base64.b64encode(URL.encode()).decode()]
)
def test_a_copy_of_a_secret_value_is_hidden_wherever_it_is(copy):
    secrecy = Secrecy()
    secrecy.learn(URL)
    shown = secrecy.show(Key("ConfigMap"), ("data", "url"), f"use {copy} here")
    assert shown.replace("'", "") == '"use (hidden) here"'


PASSWORD = "Tr0ub@dor &3/é?>x"


@pytest.mark.parametrize(
    "copy",
    [
        quote(PASSWORD),
        quote(PASSWORD, safe="@&"),
        quote_plus(PASSWORD),
        repr(PASSWORD.encode())[2:-1],
        *(base64.b64encode(f"{user}:{PASSWORD}".encode()).decode() for user in ("a", "ab", "abc")),
        "basic-" + base64.urlsafe_b64encode(f"a:{PASSWORD}!".encode()).decode().rstrip("="),
        hashlib.sha256(PASSWORD.encode()).hexdigest(),
        hashlib.sha256(PASSWORD.encode()).hexdigest()[:8],
    ],
)
def test_an_encoded_or_hashed_copy_is_hidden(copy):
    secrecy = Secrecy()
    secrecy.learn(PASSWORD)
    rest = "@database?name=a%20b&commit=0123456789abcdef"
    assert secrecy.scrub(f"db://app:{copy}{rest}") == f"db://app:(hidden){rest}"


def test_a_short_value_is_hidden_only_as_a_word():
    secrecy = Secrecy()
    secrecy.learn("pin")
    assert secrecy.scrub("bad pin in spinner") == "bad (hidden) in spinner"


def test_a_secret_shows_its_labels_but_not_its_data():
    assert Secrecy().show(Key("Secret"), ("data", "a"), "never seen") == "(hidden)"
    assert Secrecy().show(Key("Secret"), ("metadata", "labels", "a"), "b") == '"b"'
