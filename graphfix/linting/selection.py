"""Chooses the findings that the user wants to hear of."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from graphfix.config.messages import suggestion
from graphfix.errors import GraphfixError
from graphfix.linting.finding import Finding
from graphfix.targets.base import Rule

_EVERY_RULE = "ALL"
Words = str | Iterable[str]


@dataclass(frozen=True)
class Selection:
    codes: frozenset[str]
    suppressed: Sequence[tuple[frozenset[str], str]]
    """Codes, and the pattern of the nodes that may break them."""

    @classmethod
    def of(cls, rules: Sequence[Rule], select: Words, ignore: Words, suppress: Mapping[str, Words]) -> Selection:
        """The more exact of a selector and an ignorer wins, and the ignorer wins a tie."""
        selected, ignored = _closeness(rules, _listed(select) or [_EVERY_RULE]), _closeness(rules, _listed(ignore))
        return cls(
            frozenset(code for code, closeness in selected.items() if closeness > ignored.get(code, -1)),
            [(codes_named(rules, word), node) for word, nodes in suppress.items() for node in _listed(nodes)],
        )

    def keeps(self, finding: Finding) -> bool:
        return finding.code in self.codes and not any(
            finding.code in codes and (finding.node == pattern or fnmatchcase(finding.node, pattern))
            for codes, pattern in self.suppressed
        )


def codes_named(rules: Sequence[Rule], word: str) -> frozenset[str]:
    """For a code, the start of one, a rule's name or ALL."""
    start = "" if word.upper() == _EVERY_RULE else word.upper()
    codes = frozenset(rule.code for rule in rules if rule.code.upper().startswith(start) or rule.name == word)
    if not codes or not word:
        known = [text for rule in rules for text in (rule.code, rule.name)]
        raise GraphfixError(f"there is no rule {word!r}; {suggestion(word, known, '`graphfix rule` lists them')}")
    return codes


def _closeness(rules: Sequence[Rule], words: Sequence[str]) -> dict[str, int]:
    closeness: dict[str, int] = {}
    for word in words:
        for code in codes_named(rules, word):
            is_start = code.upper().startswith(word.upper())
            length = 0 if word.upper() == _EVERY_RULE else len(word if is_start else code)
            closeness[code] = max(length, closeness.get(code, 0))
    return closeness


def _listed(words: Words) -> list[str]:
    return [words] if isinstance(words, str) else list(words)
