"""The one exception that graphfix raises on purpose."""


class GraphfixError(Exception):
    """A failure that the user can act on. The message names the cause and stands alone."""
