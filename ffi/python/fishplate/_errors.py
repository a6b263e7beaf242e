"""One exception for each kind of error that a program may act on."""


class Error(RuntimeError):
    """Any failure of the library. Its text names the cause, and the rank at fault if any."""


class InvalidArgument(Error, ValueError):
    """An argument or a setting makes no sense. Nothing was sent, and the group stays usable."""


class PeerFailed(Error):
    """A rank died or gave up, or its connection broke."""


class Mismatch(Error):
    """Ranks disagree on what they are doing."""


class TimedOut(Error):
    """Nothing moved for the timeout."""


class Truncated(Error):
    """A message was longer than its receive, which holds the first part."""


class Cancelled(Error):
    """The request was cancelled, or the group was aborted or left on this rank."""


class Closed(Error):
    """A rank that the call needs has left in good order."""


class Refused(Error):
    """The other side does not let us in: another secret, job or version."""


class Unreachable(Error):
    """Nothing answers at an address."""
