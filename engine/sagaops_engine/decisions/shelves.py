"""Keeps a claim's cost constant for an instance that has very many parked events.

A worker loads only the oldest parked events of each name. The rest are on that name's shelf in the ledger. Events of
one name share a fate and go in order, so none on a shelf can be next while the last one in front of it still waits.
When that one runs or is discarded, the next few come off the shelf.
"""

from collections import Counter
from operator import attrgetter

from sagaops_engine.decisions.environment import Environment
from sagaops_engine.decisions.instances import Instance

IN_FRONT = 16
"""How many events of a name stay off the shelf."""
_PAGE = 256


def shelve_crowd(instance: Instance) -> None:
    """For an instance at rest. A row that is still due stays off the shelf, or a claim could not see what it found."""
    if len(instance.waiting) <= IN_FRONT:
        return
    shelves, seen = instance.progress.shelves, Counter[str]()
    kept, shelved = [], []
    for row in instance.waiting:
        in_front = shelves.get(row.name)
        if in_front and row.id and row.id > in_front and row.due_at is None:
            shelved.append((row.id, row.name))
            continue
        kept.append(row)
        seen[row.name] += 1
        if seen[row.name] == IN_FRONT and not in_front:
            shelves[row.name] = row.id
    instance.waiting, instance.ruled_out = kept, 0
    instance.changes.shelved += tuple(shelved)


def clear_shelves(instance: Instance) -> None:
    """For an instance that was loaded whole, since an operator may make any of its rows due."""
    instance.progress.shelves = {}
    instance.changes.shelved = tuple((row.id, None) for row in instance.waiting if row.id)


def restock(instance: Instance, env: Environment) -> bool:
    """Takes events off each shelf that has nothing in front of it any more. Says whether there was such a shelf."""
    shelves = instance.progress.shelves
    exposed = [name for name, in_front in shelves.items() if in_front is None]
    for name in exposed:
        rows = env.unloaded.shelved_events(instance, name, _PAGE)
        instance.waiting = sorted([*instance.waiting, *rows], key=attrgetter("id"))
        instance.ruled_out = 0
        if len(rows) == _PAGE:
            shelves[name] = rows[-1].id
        else:
            del shelves[name]
    return bool(exposed)
