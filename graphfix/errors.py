"""The exceptions that graphfix raises on purpose."""


class GraphfixError(Exception):
    """A failure that the user can act on. The message names the cause and stands alone."""


class TooMuchLost(GraphfixError):
    """The build lost more accuracy than `max_drop` allows, and was not written."""
