"""Decode a log from a file or a pipe into lines, in bounded memory."""

import io
import re
from collections.abc import Iterator
from typing import Any

import webencodings

from gpuyard.errors import InputError

# A line longer than 8,192 characters comes in pieces, unless it is JSON: a whole run in JSON is one line.
_LINE = re.compile(r' {0,64}\{ ?".{1,4000000}\n?|.{1,8192}\n?|\n')


def lines_in(file: Any) -> Iterator[str]:
    """Each line of a binary file, as soon as the line has arrived."""
    chunks: Iterator[Any] = webencodings.iter_decode(iter(lambda: file.read1(2**16), b""), "utf-8")[0]
    newlines, unfinished = io.IncrementalNewlineDecoder(None, translate=True), ""
    for number, chunk in enumerate(chunks):
        if number == 0 and chunk.startswith("\x1f\N{REPLACEMENT CHARACTER}"):
            raise InputError("The log is compressed with gzip. Pipe it through zcat.")
        lines = _LINE.findall(unfinished + newlines.decode(chunk))
        unfinished = lines.pop() if lines and not lines[-1].endswith("\n") else ""
        yield from lines
    if last := unfinished + newlines.decode("", final=True):
        yield last
