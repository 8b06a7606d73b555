"""Collecting the errors in annotation files, so that one check can list them all."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from mmfsuav.errors import InputError

_collected_errors: ContextVar[list[str] | None] = ContextVar('collected_errors', default=None)


@contextmanager
def collect_errors() -> Iterator[list[str]]:
    """Yield a list that receives the messages of ``report_error``, which then does not raise."""
    messages: list[str] = []
    token = _collected_errors.set(messages)
    try:
        yield messages
    finally:
        _collected_errors.reset(token)


def report_error(error: InputError) -> None:
    """Record ``error`` inside a ``collect_errors`` block, and raise it elsewhere."""
    messages = _collected_errors.get()
    if messages is None:
        raise error
    messages.append(str(error))


def parse_items[Item, Result](
    items: Iterable[Item], parse_item: Callable[[Item], Result | None]
) -> list[Result]:
    """Return the results of ``parse_item`` that are not None, and report each ``InputError``."""
    results = []
    for item in items:
        try:
            if (result := parse_item(item)) is not None:
                results.append(result)
        except InputError as error:
            report_error(error)
    return results
