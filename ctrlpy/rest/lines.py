"""Cutting a stream into lines."""

from ctrlpy.rest.errors import TooLarge

MAX_LINE_BYTES = 64 << 20


class LineSplitter:
    """Each byte is searched once and copied twice at most, however the chunks fall."""

    def __init__(self, action: str) -> None:
        self._action = action
        self._pieces: list[bytes] = []
        self._size = 0

    @property
    def in_mid_line(self) -> bool:
        return self._size > 0

    def feed(self, chunk: bytes) -> list[bytes]:
        """The lines that this chunk completes, without line ends and without empty ones."""
        lines = chunk.split(b"\n")
        if self._size + len(lines[0]) > MAX_LINE_BYTES:
            raise TooLarge(f"{self._action}: an event is over {MAX_LINE_BYTES >> 20} MiB")
        rest = lines.pop()
        if lines and self._pieces:
            lines[0] = b"".join([*self._pieces, lines[0]])
            self._pieces, self._size = [], 0
        if rest:
            self._pieces.append(rest)
            self._size += len(rest)
        return list(filter(None, lines))
