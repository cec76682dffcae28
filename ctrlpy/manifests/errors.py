"""The one error of this package, and the limits whose breach it reports."""

MAX_SIZE = 16 * 2**20
MAX_DEPTH = 100
MAX_VALUES = 500_000
MAX_ALIAS_VALUES = 100_000
MAX_TAG_DIRECTIVES = 1024
MAX_LIST_TYPE = 1024
MAX_OBJECTS = 50_000

TOO_LARGE = f"larger than the limit of {MAX_SIZE // 2**20} MiB; split it into smaller files"
TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels"


def too_many(limit: int, what: str = "values") -> str:
    return f"holds more than the limit of {limit:,} {what}; split it into smaller files"


class ManifestError(ValueError):
    """A manifest, template or config text cannot be read.

    The message never quotes a value, since any value may belong to a Secret.
    """

    problem: str
    """What is wrong, without the place."""
    source: str
    """The file's path, or the name that was given to `parse_yaml`."""
    line: int | None
    """Counted from 1, or None if the fault has no line."""

    def __init__(self, problem: str, source: str, line: int | None = None) -> None:
        super().__init__(problem, source, line)
        self.problem = problem
        self.source = source
        self.line = line

    def __str__(self) -> str:
        place = self.source if self.line is None else f"{self.source}:{self.line}"
        return f"{place}: {self.problem}"
