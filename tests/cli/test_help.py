import shlex

import pytest

from graphfix.cli import make_parser

PARSER, COMMANDS = make_parser()


@pytest.mark.parametrize("parser", [PARSER, *COMMANDS.values()], ids=["graphfix", *COMMANDS])
def test_every_help_has_an_example_that_parses(parser):
    _, found, example = parser.format_help().partition("example: graphfix ")
    assert found
    assert callable(PARSER.parse_args(shlex.split(example)).handler)
