"""Errors as text, without the input that pydantic quotes: it may have come from a Secret."""

import traceback
from collections.abc import Iterator

from pydantic import ValidationError


class SelfExplanatory:
    """Marks an error whose message says it all, so that it needs no traceback.

    It is the last base of such a class, so that users can combine these classes in any order.
    """


def is_expected(error: BaseException) -> bool:
    return all(isinstance(cause, SelfExplanatory) for cause in leaves(error))


def leaves(error: BaseException) -> Iterator[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        for member in error.exceptions:
            yield from leaves(member)
    else:
        yield error


def describe_failure(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup):
        return "; ".join(map(describe_failure, error.exceptions))
    return text_of(error) if isinstance(error, SelfExplanatory) else describe_error(error)


def describe_error(error: BaseException) -> str:
    if isinstance(error, ValidationError):
        faults = (
            f"{'.'.join(map(str, fault['loc'])) or 'the input'}: {fault['msg']}"
            for fault in error.errors(include_input=False)
        )
        return f"ValidationError for {error.title}: {'; '.join(faults)}"
    return f"{type(error).__name__}: {text_of(error)}".removesuffix(": ")


def text_of(error: BaseException) -> str:
    """Like `str`, but it never raises, and the result can be encoded."""
    try:
        return str(error).encode(errors="backslashreplace").decode()
    except Exception:
        return "(its text cannot be shown)"


def redacted_traceback(error: BaseException) -> str | None:
    """None if the ordinary traceback is safe to show."""
    errors = list(chain(error))
    if not any(isinstance(each, ValidationError) for each in errors):
        return None
    parts = (
        "".join(traceback.format_tb(each.__traceback__)) + describe_error(each) for each in errors
    )
    return "\nIt came from:\n".join(parts)


def chain(error: BaseException) -> Iterator[BaseException]:
    """`error` and all that a traceback would show with it."""
    pending, seen = [error], set()
    while pending:
        if id(each := pending.pop()) not in seen:
            seen.add(id(each))
            yield each
            earlier = each.__cause__ if each.__suppress_context__ else each.__context__
            pending += [] if earlier is None else [earlier]
            pending += each.exceptions if isinstance(each, BaseExceptionGroup) else []
