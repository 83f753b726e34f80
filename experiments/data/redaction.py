"""What an agent says of its file under masks, or with the labels at the fusion rank: no cell or ID."""

import contextlib
import re
from collections.abc import Collection, Iterator

from colonnade.errors import InputError
from colonnade.settings import Study

QUOTED = re.compile(r"""(?<!\w)(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")""")
UNQUOTED = re.compile(r"(?<=--missing )[^\s'\"]+|(?<=read as )[-+]?(?:[.\d][^\s,]*|inf\w*)")
OPTION_VALUE = re.compile(r"(?:\W|%[a-zA-Z]|cp1252|space)*")  # a separator, a date's format or an encoding


def redacts(study: Study) -> bool:
    return bool(study.data.labels_at or study.run.masked)


def redacted(message: str, names: Collection[str]) -> str:
    """The message with whatever it quotes redacted, except these names and the values of options."""

    def blank(match: re.Match[str]) -> str:
        kept = match[0][1:-1] in names or match[0] in spelled or OPTION_VALUE.fullmatch(match[0])
        return match[0] if kept else "…"

    spelled = set(map(repr, names))
    return QUOTED.sub(blank, UNQUOTED.sub("…", message))


@contextlib.contextmanager
def redacting(names: Collection[str]) -> Iterator[None]:
    """An error is shown by the fusion rank, so it keeps the line and the column, but no cell or ID."""
    try:
        yield
    except InputError as error:
        raise InputError(redacted(str(error), names)) from None
