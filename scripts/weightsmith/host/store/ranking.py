"""Chooses what to drop: for each byte that it frees, what was used longest ago and is cheapest to make again."""

import time
from collections import Counter
from collections.abc import Collection

from weightsmith.host.store.inventory import Entry, Inventory

# So that what has just been used does not count as endlessly recent.
LEAST_IDLE_SECONDS = 10

Groups = Counter[frozenset[Entry]]
"""The bytes that are freed once all of some entries have gone. Steps that share a blob free it only together."""


def groups_of(inventory: Inventory, staying: Collection[str]) -> Groups:
    """Returns what can be freed while the entries and the parts of these names stay."""
    groups = Groups()
    for part, owners in inventory.owners.items():
        if part not in staying and not any(entry.name in staying for entry in owners):
            groups[owners] += inventory.bytes_of([part])
    return +groups


def choose(groups: Groups, wanted_bytes: float) -> set[Entry]:
    """Returns the least valuable entries that free this many bytes together, or as many as can be."""
    now = time.time()

    def value_of_a_byte(group: frozenset[Entry]) -> float:
        worth = sum(each.seconds / (max(now - each.used_at, 0) + LEAST_IDLE_SECONDS) for each in group)
        return worth / groups[group]

    taken, freed = [], 0
    for group in sorted(groups, key=value_of_a_byte):
        if freed >= wanted_bytes:
            break
        taken.append(group)
        freed += groups[group]
    # The last one may free so much that smaller ones can stay after all.
    chosen: set[Entry] = set()
    for group in reversed(taken):
        if freed - groups[group] >= wanted_bytes:
            freed -= groups[group]
        else:
            chosen |= group
    return chosen
