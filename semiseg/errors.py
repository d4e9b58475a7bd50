class SemisegError(Exception):
    """A problem that the user can fix. The message names the file, the cause and the remedy."""


class Interrupted(SemisegError):
    """Training was asked to stop, and has saved its state."""
