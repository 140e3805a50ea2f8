"""Byte strings as a tree in one array: a search's words, and its hotwords."""

from collections.abc import Iterable, Mapping

import numpy as np

from s2s.search.ngram.jit import Array, inlined

SPACE = ord(" ")
NODE = np.dtype(
    [
        ("first", "i4"),  # Its children lie from here to the next node's first.
        ("byte", "i4"),
        ("link", "i4"),  # Words: the LM's id, or -1. Hotwords: its longest suffix's node.
        ("name", "i4"),  # Words: the same for every spelling of one word.
        ("gain", "f4"),  # Added to the score of a string that ends here.
        ("ahead", "f4"),  # Lent to a hypothesis while it is here.
    ]
)


def build_trie(strings: Iterable[bytes]) -> tuple[np.ndarray, dict[bytes, int], np.ndarray]:
    """The nodes, each prefix's node, and each node's parent. Shorter prefixes come first."""
    found = {b""}
    for string in strings:
        while string not in found:
            found.add(string)
            string = string[:-1]
    prefixes = sorted(sorted(found), key=len)
    places = {prefix: place for place, prefix in enumerate(prefixes)}
    parents = np.array([-1] + [places[prefix[:-1]] for prefix in prefixes[1:]])
    nodes = np.zeros(len(prefixes) + 1, NODE)
    nodes["first"] = np.searchsorted(parents, np.arange(len(nodes)))
    nodes["byte"][1:-1] = [prefix[-1] for prefix in prefixes[1:]]
    return nodes, places, parents


def best_below(nodes: np.ndarray, parents: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each node, the highest of `values` there and in its descendants."""
    levels, best = [0, 1], values.copy()
    while levels[-1] < len(parents):
        levels.append(int(nodes["first"][levels[-1]]))
    for level in range(len(levels) - 2, 0, -1):
        span = slice(levels[level], levels[level + 1])
        np.maximum.at(best, parents[span], best[span].copy())
    return best


def hotword_trie(weights: Mapping[bytes, float]) -> np.ndarray:
    """An automaton (Aho and Corasick 1975) that finds each phrase between two spaces.

    A phrase's weight is lent byte by byte, so that the beam keeps it while it is spelt.
    """
    phrases = {b" " + phrase + b" ": weight for phrase, weight in weights.items()}
    nodes, places, parents = build_trie([b" ", *phrases])
    rates = np.zeros(len(places))
    for phrase, weight in phrases.items():
        rates[places[phrase[:-1]]] = max(weight, 0) / (len(phrase) - 2)
    rates = best_below(nodes, parents, rates)
    links, gains, loans = [0], [0.0], [0.0]
    for prefix, place in list(places.items())[1:]:
        link = next(places[prefix[i:]] for i in range(1, len(prefix) + 1) if prefix[i:] in places)
        links.append(link)
        gains.append(phrases.get(prefix, 0.0) + gains[link])
        loans.append(max(rates[place] * (len(prefix) - 1), loans[link]))
    nodes["link"][:-1], nodes["gain"][:-1], nodes["ahead"][:-1] = links, gains, loans
    return nodes


@inlined
def child(nodes: Array, node: int, byte: int) -> int:
    """Or -1."""
    for place in range(nodes[node].first, nodes[node + 1].first):
        if nodes[np.uint64(place)].byte == byte:
            return place
    return -1


@inlined
def follow(hotwords: Array, node: int, byte: int) -> int:
    while True:
        place = child(hotwords, node, byte)
        if place >= 0:
            return place
        if node == 0:
            return 0
        node = hotwords[node].link
