"""Reads what `graphfix board` prints."""

import re


def scores_in(text, metric):
    """That row's figures, without their changes."""
    row = re.search(rf"^\s*{metric}\s+(-?\d.*)$", text, re.MULTILINE)[1]
    return list(map(float, re.sub(r"\(.*?\)", "", row).split()))


def the_error(result):
    """There must be just one."""
    lines = [line for line in result.err.splitlines() if "error" in line.lower()]
    assert (result.status, len(lines), result.out) == (2, 1, ""), result.err + result.out
    return lines[0]
