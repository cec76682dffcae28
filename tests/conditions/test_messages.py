import pytest
from pydantic import TypeAdapter, ValidationError

from ctrlpy import conditions


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (OSError("no disk"), "no disk"),
        (TimeoutError(), "TimeoutError"),
        (ExceptionGroup("both", [OSError("a"), OSError("b"), OSError("a")]), "both: a; b"),
    ],
)
def test_an_error_is_its_text(error, message):
    assert conditions.message_for(error) == message


def test_the_input_of_a_validation_is_left_out_however_the_error_is_wrapped():
    with pytest.raises(ValidationError, match="hunter2") as caught:
        TypeAdapter(int).validate_python("hunter2")
    quoting = ValueError(f"bad port: {caught.value}")
    quoting.__cause__ = caught.value
    for error in (caught.value, quoting, ExceptionGroup("tasks", [quoting])):
        message = conditions.message_for(error)
        assert "valid integer" in message
        assert "hunter2" not in message
