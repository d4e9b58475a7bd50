class SemisegError(Exception):
    """A problem that the user can fix. The message names the file, the cause and the remedy."""


class Interrupted(SemisegError):
    """A job was asked to stop. A training has saved its state."""
