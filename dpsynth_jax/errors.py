"""What the package raises and warns with."""


class InputError(ValueError):
    """Bad input. The message is one line that names the cause."""


class ReleaseWarning(UserWarning):
    """Something about a release that follows from public or noised values alone."""
