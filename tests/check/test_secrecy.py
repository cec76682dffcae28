import base64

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


def test_a_short_value_is_hidden_only_as_a_word():
    secrecy = Secrecy()
    secrecy.learn("pin")
    assert secrecy.scrub("bad pin in spinner") == "bad (hidden) in spinner"


def test_a_secret_shows_its_labels_but_not_its_data():
    assert Secrecy().show(Key("Secret"), ("data", "a"), "never seen") == "(hidden)"
    assert Secrecy().show(Key("Secret"), ("metadata", "labels", "a"), "b") == '"b"'
