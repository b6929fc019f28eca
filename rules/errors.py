"""Errors meant for the user: the command line prints the message and exits with status 2."""


class MoetraceError(Exception):
    """Bad usage, or something missing that the user can supply."""


class InputError(MoetraceError):
    """An input that cannot be read. The message names the file and the cause."""

    def __init__(self, file: object, cause: str) -> None:
        super().__init__(file, cause)
        self.file = str(file)
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.file}: {self.cause}"
