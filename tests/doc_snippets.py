"""Extraction of the commands and Python snippets in the user docs."""

import re
import subprocess
import textwrap
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from helpers import ROOT

PAGES = [ROOT / 'README.md', *sorted(set(ROOT.glob('docs/*.md')) - {ROOT / 'docs/development.md'})]

# Bash expands each line, but with an empty PATH it prints the arguments and runs no program.
RECORDING_PREAMBLE = r"""
PATH=/nonexistent MMFSUAV_DATA=data
command_not_found_handle() { printf '%s\t' "$@" >&3; echo >&3; }
tools/dist_train.sh() { command_not_found_handle tools/dist_train.sh "$@"; }
tools/dist_test.sh() { command_not_found_handle tools/dist_test.sh "$@"; }
cat() { echo "content-of-$1"; }
exec 3>&1
"""


class Snippet(NamedTuple):
    """Either the expanded arguments of one shell command, or a block of Python code."""

    arguments: list[str] | None = None
    code: str | None = None


@cache
def extract_snippets(page: Path) -> list[Snippet]:
    """Return the commands and Python blocks of ``page``, in order."""
    blocks = re.findall(r'(?ms)^ *```(\w*)\n(.*?)^ *```', page.read_text('utf-8'))
    script = RECORDING_PREAMBLE
    for index, (language, text) in enumerate(blocks):
        script += {'sh': text, 'python': f'echo {index}\n'}.get(language, '')
    with TemporaryDirectory() as directory:
        process = subprocess.run(
            ['bash', '-euc', script], cwd=directory, capture_output=True, text=True
        )
    assert process.returncode == 0, f'{page}: {process.stderr}'
    return [
        Snippet(code=textwrap.dedent(blocks[int(line)][1]))
        if line.isdigit()
        else Snippet(arguments=line.split('\t')[:-1])
        for line in process.stdout.splitlines()
    ]
