"""The failures that end a job with one message and no traceback."""


class ExpectedError(Exception):
    """A failure whose message says all that the user needs, such as a full disk."""

    exit_status = 1


class InputError(ExpectedError, ValueError):
    """Bad input or usage. The message names the cause and, where there is one, the fix."""

    exit_status = 2


def out_of_memory(error: MemoryError) -> str:
    """The rest of a sentence that begins with who it was."""
    asked = f" ({error})" if str(error) else ""
    return f"ran out of memory{asked}; use fewer rows or columns, or a machine with more"
