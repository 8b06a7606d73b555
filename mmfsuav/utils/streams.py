"""Configuration of the standard streams."""

import io
import sys


def escape_unencodable_output() -> None:
    """Print characters that the terminal's encoding lacks as escapes, as ``sys.stderr`` does."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors='backslashreplace')
