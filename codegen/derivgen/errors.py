"""The failure that is no finding in a spec."""


class UsageError(ValueError):
    """A wrong call or an unreadable file. The command prints it and exits with 2."""
