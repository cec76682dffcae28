"""What a credential plugin says on standard error: prompts for a person, and why it failed."""

import asyncio
import codecs
import os
import re
import sys
from contextlib import suppress
from itertools import pairwise

from ctrlpy.rest.settings import ExecPlugin

_TAIL = 1024
# This fits into a pipe, so that a flood cannot block the event loop on a slow reader.
_MAX_SHOWN = 32 * 1024
# A line without an end is shown after this many seconds, as a prompt often has none.
_PAUSE = 0.1
_WITHHELD = "[...]"
_TOKEN_LIKE = re.compile(r"[\w+/=.~-]{24,}")
_SECRET_NAME = re.compile(r"(secret|password|token|key)$", re.IGNORECASE)
_ADDRESS = re.compile(r"""((?:https?://|(?<![\w.+/=~-])[a-z0-9-]++\.[a-z0-9.-]++/)[^\s"']*)""")
_SECRET_IN_ADDRESS = re.compile(r"(?<=://)[^/@]+(?=@)|(?:(?<=_token=)|(?<=secret=))[^&]+")


class PluginStderr:
    """Keeps the end of the stream for an error message, and outside a Pod shows it as it comes."""

    def __init__(self, plugin: ExecPlugin) -> None:
        self._plugin = plugin
        self._tail = b""
        # In a Pod nobody could answer a prompt, and standard error is the log.
        self._room = 0 if os.environ.get("KUBERNETES_SERVICE_HOST") else _MAX_SHOWN
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._unshown = ""
        self._pause: asyncio.TimerHandle | None = None

    def receive(self, data: bytes) -> None:
        self._tail = (self._tail + data)[-_TAIL:]
        if not self._room:
            return
        text = self._unshown + self._decoder.decode(data[: self._room])
        self._room = max(0, self._room - len(data))
        # Only whole lines are shown here, so that a token is never judged by a piece of it.
        lines, newline, rest = text.rpartition("\n")
        self._unshown = lines + newline
        self.flush()
        self._unshown = rest if self._room else f"{_WITHHELD}\n"
        self._pause = asyncio.get_running_loop().call_later(_PAUSE, self.flush)

    def flush(self) -> None:
        """Show what is still held back."""
        if self._pause:
            self._pause.cancel()
        text, self._unshown = self._unshown, ""
        if text and sys.stderr:
            with suppress(OSError, ValueError):
                sys.stderr.write(self._prompt(text))
                sys.stderr.flush()

    def last_words(self) -> str:
        """The end of the stream on one line, without what might be a credential."""
        text = self._tail.decode(errors="replace")
        if len(self._tail) == _TAIL:
            # The first word was cut, so it may be too short to be known for a token.
            text = re.sub(r"^\S*", "", text)
        given = [value for _, value in self._plugin.env]
        given += [argument.rpartition("=")[2] for argument in self._plugin.args]
        text = _without(text, [value for value in given if len(value) >= 8])
        return " ".join(_TOKEN_LIKE.sub(_WITHHELD, text).split())

    def _prompt(self, text: str) -> str:
        """The text without credentials. An address is often long and random, but must stay."""
        arguments = self._plugin.args
        named = [*self._plugin.env, *(argument.partition("=")[::2] for argument in arguments)]
        named += [pair for pair in pairwise(arguments) if pair[0].startswith("-")]
        secrets = [value for name, value in named if _SECRET_NAME.search(name) and len(value) >= 4]
        return "".join(
            (_SECRET_IN_ADDRESS if index % 2 else _TOKEN_LIKE).sub(_WITHHELD, part)
            for index, part in enumerate(_ADDRESS.split(_without(text, secrets)))
        )


def _without(text: str, values: list[str]) -> str:
    for value in values:
        text = text.replace(value, _WITHHELD)
    return text
