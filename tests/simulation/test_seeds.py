"""The quick seeds, and proof that the simulator can fail."""

from collections import Counter

import pytest

from tests.simulation.breakages import BREAKAGES
from tests.simulation.invariants import INVARIANTS
from tests.simulation.simulator import opened, simulate

QUICK_SEEDS = {"sqlite": range(60), "postgres": range(60, 70)}


@pytest.fixture(scope="module")
def sqlite_ledger():
    with opened() as ledger:
        yield ledger


@pytest.fixture(scope="module")
def postgres_ledger(postgres):
    with postgres.database() as url, opened(url) as ledger:
        yield ledger


@pytest.mark.parametrize("database", QUICK_SEEDS)
def test_the_quick_seeds_meet_every_kind_of_trouble_and_keep_every_invariant(request, database):
    ledger, figures = request.getfixturevalue(f"{database}_ledger"), Counter()
    for seed in QUICK_SEEDS[database]:
        history, breaches = simulate(ledger, seed)
        assert breaches == [], f"See: python -m tests.simulation --database {database} --seeds {seed} --story"
        figures.update(history.figures())
    if database == "sqlite":  # The other has too few seeds for the rarer kinds.
        assert [name for name, count in figures.items() if not count] == []


def test_a_seed_tells_the_same_story_whatever_ran_before_it(sqlite_ledger):
    first, other, again = (list(simulate(sqlite_ledger, seed).history.story()) for seed in (1, 2, 1))
    assert first == again != other


@pytest.mark.parametrize("name", BREAKAGES)
def test_a_broken_engine_is_caught(sqlite_ledger, name):
    breakage = BREAKAGES[name]

    def is_caught(seed):
        return breakage.invariant in dict(simulate(sqlite_ledger, seed).breaches)

    with breakage.applied():
        seed = next(filter(is_caught, breakage.seeds()), None)
    assert seed is not None
    assert not is_caught(seed)


def test_every_invariant_has_a_breakage():
    assert {each.invariant for each in BREAKAGES.values()} == {each.__name__ for each in INVARIANTS}
