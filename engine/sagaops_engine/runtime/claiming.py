"""What a claim does: gives events their ids, locks the instances that have due rows, and leases them."""

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import Connection

from sagaops_engine.decisions.addressing import address
from sagaops_engine.decisions.aliases import awaited_alias
from sagaops_engine.decisions.deploys import apply_renames
from sagaops_engine.decisions.environment import Environment
from sagaops_engine.decisions.failures import take_over
from sagaops_engine.decisions.instances import Instance
from sagaops_engine.decisions.rows import Row
from sagaops_engine.definitions.commands import Effect
from sagaops_engine.runtime.fairness import Room
from sagaops_engine.runtime.jobs import Job, job_for
from sagaops_engine.runtime.session_state import SessionState
from sagaops_engine.store import addressing, aliases, registry
from sagaops_engine.store.deliveries import replace_unaddressed
from sagaops_engine.store.dispatching import send_leased


class DueWork(NamedTuple):
    """The instances that a claim has locked, and what it has learnt of the queues."""

    batch: list[Instance]
    env: Environment
    found_any: bool
    may_be_more: bool


def lock_due_work(session: SessionState, connection: Connection, limit: int | Room) -> DueWork:
    conditions, first_due = session.finder.look(connection, leased_too=True)
    env = session.registered_environment(connection, conditions)
    addressed, backlogged = _address_events(session, connection, env) if conditions.has_unaddressed else (0, ())
    if addressed:
        first_due = session.finder.send_for_queues(connection, leased_too=True)()
    due = {queue: at for queue, at in first_due.items() if at <= env.now and queue.saga not in backlogged}
    batch, may_be_more = session.finder.lock_due(connection, due, env.now, limit) if due else ([], False)
    return DueWork(batch, env, bool(batch or addressed), may_be_more or bool(backlogged))


def lease_instance(
    session: SessionState, instance: Instance, lease_token: int, env: Environment, all_seen: bool
) -> Job | None:
    """Leases a locked instance, in memory, if it has a row to run."""
    definition = session.catalog.definitions[instance.saga]
    if definition.renamed:
        apply_renames(instance, definition)
    if instance.worker:  # A claim finds a leased instance only once that lease is void.
        take_over(instance, env)
    instance.lease_token = lease_token
    return session.next_job(instance, definition, env, all_seen)


def lease_new_command(session: SessionState, row: Row) -> Job | None:
    """Stores a dispatched command and leases it, in one round trip. None if its key is taken."""
    database, definition = session.database, session.catalog.definitions[row.saga]
    lease_token = session.random.getrandbits(52)
    row.detail.once = session.catalog.commands[row.name].effect is Effect.ONCE
    with database.write(is_claim=True) as connection:
        registry.register(database, connection, session.registration, database.given_time())
        read_instance = send_leased(database, connection, row, definition.kind, session.id, lease_token)
    if (instance := read_instance()) is None:
        return None
    session.set_clock(instance.active_at)
    job = job_for(instance, instance.run_first[0], definition, session.catalog, session.now)
    job.version = instance.version
    return job


def _address_events(session: SessionState, connection: Connection, env: Environment) -> tuple[int, Collection[str]]:
    """Finds the ids of events that came without one.

    Returns how many it looked at, and the sagas that have more, whose other rows must not overtake them.
    """
    database, signatures = session.database, session.finder.taker.signatures
    taken = addressing.take(database, connection, signatures)
    env.alias_holders = aliases.lock(database, connection, [key for row, _ in taken if (key := awaited_alias(row))])
    replacements, waiting = address(taken, env)
    aliases.remember_recipients(database, connection, replacements)
    replace_unaddressed(database, connection, replacements, env.now)
    addressing.save_waiting(database, connection, waiting)
    backlogged, env.unaddressed = addressing.sagas_left(database, connection, signatures, env.now)
    return len(taken), backlogged
