"""Field types that Kubernetes spells in its own way."""

import re
from datetime import datetime
from decimal import Decimal, InvalidOperation, Overflow
from typing import Annotated, TypeAlias


class Spelling:
    """Marks an annotation as one of the types below."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return self.name


MICROSECONDS = Spelling("MicroTime")
QUANTITY = Spelling("Quantity")

IntOrString: TypeAlias = int | str
"""A number or a text, such as a port or its name."""
MicroTime: TypeAlias = Annotated[datetime, MICROSECONDS]
"""A time that is written with six fractional digits, as Leases need."""
Quantity: TypeAlias = Annotated[int | float | str, QUANTITY]
"""An amount as written, such as `"100m"` or `"8Gi"`. `parse_quantity` gives its value."""

_SUFFIXES = {
    **{prefix: Decimal(1000) ** power for power, prefix in enumerate("num kMGTPE", -3)},
    **{f"{prefix}i": Decimal(1024) ** power for power, prefix in enumerate("KMGTPE", 1)},
}
_QUANTITY = re.compile(
    r"([+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+))(?:([eE][+-]?[0-9]+)|([KMGTPE]i|[numkMGTPE]))?"
)


def parse_quantity(quantity: Quantity) -> Decimal:
    """The value of a quantity: `"1500m"` gives 1.5 and `"1Ki"` gives 1024."""
    if match := _QUANTITY.fullmatch(str(quantity).strip()):
        number, exponent, suffix = match.groups("")
        try:
            return Decimal(number + exponent) * _SUFFIXES.get(suffix, 1)
        except (InvalidOperation, Overflow):
            raise ValueError(f"the quantity {quantity!r} is out of range") from None
    raise ValueError(f"{quantity!r} is not a quantity; write it like 100m, 1.5, 8Gi or 1e3")
