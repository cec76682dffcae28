import pytest

from ctrlpy.check.cases import Property
from ctrlpy.check.errors import CheckError
from ctrlpy.check.messages import Key
from ctrlpy.check.waivers import Waivers

KEY = Key("Secret", "default", "db.tls")


@pytest.mark.parametrize(
    ("waiver", "covers"),
    [
        *((text, True) for text in ("lost-answer", "Lost answer", " lost_answer\r", "secret")),
        *((text, True) for text in ("Lost answer: Secret", "Secret.data", "Secret.data.tls.key")),
        *((text, True) for text in ('Secret.data["tls.key"]', "Secret.data.*.key")),
        *(("Secret/db.tls", True), ("Secret/db*", True), ("Secret/db", False)),
        *((text, False) for text in ("crash", "crash:Secret", "ConfigMap", "Secret.dat")),
    ],
)
def test_what_a_waiver_covers(waiver, covers):
    assert Waivers([waiver]).cover(Property.LOST_ANSWER, KEY, 'data["tls.key"]') is covers


def test_a_narrow_waiver_covers_neither_the_object_nor_the_property():
    waivers = Waivers(["drift:Secret.data"])
    assert not waivers.cover(Property.DRIFT, KEY)
    assert not waivers.cover(Property.DRIFT)


@pytest.mark.parametrize(
    ("waiver", "message"),
    [
        ("", "cannot be read"),
        ("drift,history", "cannot be read"),
        ("cleaning:Secret", "choose from settles, restart"),
        ("drfit", "did you mean drift"),
        ("secrets.data", "did you mean Secret"),
    ],
)
def test_a_mistyped_waiver_is_refused(waiver, message):
    with pytest.raises(CheckError, match=message):
        Waivers([waiver]).require_known(["Secret"])
