"""The errors that a user can fix. The command line prints them as one line, without a traceback."""


class InputError(ValueError):
    """A file, setting or argument that cannot be used. The message names it and says what to do."""


class RewardError(InputError):
    """A reward plug-in raised, or returned values that cannot be trained on."""


def require(condition: object, message: str) -> None:
    """Raise `InputError(message)` unless `condition` holds."""
    if not condition:
        raise InputError(message)
