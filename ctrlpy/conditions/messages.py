"""An error as a message that whoever reads the object may see."""

from pydantic import ValidationError

from ctrlpy.telemetry import tracebacks


def message_for(error: BaseException) -> str:
    """The text of an error, for a condition or any other field of a status.

    Use it instead of `str(error)`, in which pydantic quotes its input, perhaps from a Secret.
    Other text is kept as it is. A group gives its members, and an error without text its class.
    """
    if isinstance(error, BaseExceptionGroup):
        return f"{error.message}: {'; '.join(dict.fromkeys(map(message_for, error.exceptions)))}"
    text = str(error) or type(error).__name__
    for cause in tracebacks.chain(error):
        if isinstance(cause, ValidationError):
            text = text.replace(str(cause), tracebacks.describe_error(cause))
    return text
