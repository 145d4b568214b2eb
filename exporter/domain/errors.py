"""The base class of user-facing errors."""


class PayrateError(Exception):
    """An error that the user can fix. Its message is shown without a traceback."""


def release_tracebacks(error: BaseException) -> None:
    """Removes the tracebacks of a handled exception and of its causes.

    A traceback keeps the locals of its frames, such as a request's body, often in a reference cycle. The garbage
    collector counts objects and not bytes, so it would free a few large ones too late.
    """
    pending_errors = [error]
    while pending_errors:
        current = pending_errors.pop()
        pending_errors += [cause for cause in (current.__cause__, current.__context__) if cause]
        current.__traceback__ = current.__cause__ = current.__context__ = None
