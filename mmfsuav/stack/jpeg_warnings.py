"""libjpeg pads a corrupt image, and OpenCV reports that only as a warning on stderr."""

import os
import re
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_STDERR = 2
_WARNING = re.compile(rb'((?:Corrupt JPEG data|Premature end of JPEG|Invalid SOS).*)\n?')
_LOCK = threading.Lock()


@contextmanager
def capture_jpeg_warnings() -> Iterator[list[str]]:
    """Yield a list that receives libjpeg's warnings on exit. Other stderr output is forwarded."""
    warnings: list[str] = []
    with _LOCK, tempfile.TemporaryFile() as capture:
        original_stderr = os.dup(_STDERR)
        try:
            os.dup2(capture.fileno(), _STDERR)
            yield warnings
        finally:
            os.dup2(original_stderr, _STDERR)
            os.close(original_stderr)
            capture.seek(0)
            output = capture.read()
            warnings += [line.decode(errors='replace') for line in _WARNING.findall(output)]
            if other_output := _WARNING.sub(b'', output):
                os.write(_STDERR, other_output)
