"""Two ways to count words."""

import random
from collections import Counter


def text(length: int) -> list[str]:
    return [f"word{random.randrange(100)}" for _ in range(length)]


def by_hand(words: list[str]) -> dict[str, int]:
    counts: dict[str, int] = {}
    for word in words:
        counts[word] = counts.get(word, 0) + 1
    return counts


def with_counter(words: list[str]) -> dict[str, int]:
    return Counter(words)
