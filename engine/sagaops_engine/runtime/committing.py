"""What a commit does: checks each result's lease, settles its row, and chooses the instance's next job."""

from collections.abc import Iterator, Sequence

from sqlalchemy import Connection

from sagaops_engine.decisions.environment import AliasKey, Environment
from sagaops_engine.decisions.instances import Instance
from sagaops_engine.decisions.lag import note_attempt
from sagaops_engine.decisions.occurrences import step_time
from sagaops_engine.decisions.outcomes import Done, NotStarted
from sagaops_engine.decisions.rows import Row, Status
from sagaops_engine.decisions.services.rows import report_of
from sagaops_engine.decisions.services.state import ServiceCall
from sagaops_engine.decisions.settling import settle
from sagaops_engine.runtime.jobs import Job, Result
from sagaops_engine.runtime.session_state import SessionState
from sagaops_engine.store import aliases, loading
from sagaops_engine.store.conditions import read_conditions
from sagaops_engine.store.saving import save_records
from sagaops_engine.store.services import add_reports

_FIRST_PART, _LARGEST_PART = 128, 256


class LeaseLost(Exception):
    """Rolls back a local command's writes, since the lease's new holder will run it."""


def write_results(
    session: SessionState, connection: Connection, results: Sequence[Result], for_user_code: bool
) -> tuple[list[Job], list[Row]]:
    """Settles and saves the results. One round trip locks the instances, and a second writes them, with the COMMIT.

    Returns the jobs that follow, and the rows to report once all this is on disk.
    """
    # Once locked, no claim can take an instance over and no operator can change it, so the checks below hold.
    wait_for_leases = loading.send_for_leases(session.database, connection, [r.job.instance.id or 0 for r in results])
    # After the locks, so that the time is not older than anything that the instances have been through.
    conditions = read_conditions(session.database, connection, session.id)
    leases = wait_for_leases()
    env = session.environment(connection, conditions)
    session.memory.release(result.job for result in results)
    by_id, current, outdated = {}, [], []
    bound: list[AliasKey] = []
    for result in results:
        instance_id = result.job.instance.id or 0
        lease_token, version = leases.get(instance_id, (None, None))
        if lease_token != result.job.lease_token:  # Another worker has taken it over, and runs the row again.
            session.reporter.lease_lost(result.job.row)
            if for_user_code:
                raise LeaseLost
            continue
        by_id[instance_id] = result
        if isinstance(outcome := result.outcome, Done) and outcome.plans:
            bound += [(result.job.row.saga, *alias) for alias in outcome.plans.aliases]
        # The copy in memory will do, unless an operator or a failed commit has changed the instance.
        if version == result.job.version:
            current.append(result.job.instance)
        else:
            outdated.append(instance_id)
    reloaded = loading.load(session.database, connection, outdated, lock=False, whole=False) if outdated else []
    env.alias_holders = aliases.lock(session.database, connection, bound)

    def apply_all(instances: list[Instance], all_seen: bool) -> list[Job]:
        return [job for each in instances if (job := _apply(session, each, by_id[each.id or 0], env, all_seen))]

    # A timer may fire only if the rows were read just now, since an event may have come in time during the step.
    # An event that has no id yet may be for any of these instances, so their timers are left to the next claim.
    # So they are after a local command, whose transaction may not see the events that came while it ran.
    # These go first, as a parent's timer must not find a child finished whose report is yet to be written.
    jobs = apply_all(reloaded, not (conditions.has_unaddressed or for_user_code))
    for number, part in enumerate(_in_parts(current)):
        if number:  # The server writes the part before while this one is decided.
            session.database.dialect.send_ahead(connection)
        jobs += apply_all(part, False)
        save_records(session.database, connection, part, env.now)
    save_records(session.database, connection, reloaded, env.now)
    if env.reports:
        add_reports(session.database, connection, env.reports)
    shard = session.local_shard() if for_user_code else session.shard
    return jobs, session.finish_batch(connection, current + reloaded, jobs, env, shard)


def _in_parts(batch: list[Instance]) -> Iterator[list[Instance]]:
    """The first is small, so that the server starts soon. They then grow, since each costs statements of its own.

    Very large ones would mostly mix instances at different steps, and so have few columns to bind only once.
    """
    start, size = 0, _FIRST_PART
    while start < len(batch):
        end = start + size if len(batch) - start >= 1.5 * size else len(batch)
        yield batch[start:end]
        start, size = end, min(2 * size, _LARGEST_PART)


def _apply(session: SessionState, instance: Instance, result: Result, env: Environment, all_seen: bool) -> Job | None:
    """Settles the job's row in memory, and gives the instance's next job if this worker keeps the lease."""
    job, outcome = result.job, result.outcome
    row = job.row if instance is job.instance else next((r for r in instance.open_rows if r.id == job.row.id), None)
    # If the row is gone or its count has moved, an earlier try at this commit went through unacknowledged.
    if row and row.attempts == job.attempts:
        if job.started_at:
            note_attempt(instance, max(0, (job.ended_at or env.now) - job.started_at), env.now)
        settle(instance, job.definition, row, outcome, env, job.children)
        if job.seconds is not None:
            instance.changes.occurrences += (step_time(job.step, job.seconds),)
    about_to = gives_back = False
    if type(outcome) is NotStarted:
        about_to, gives_back = outcome.about_to, not outcome.about_to
    if about_to and job.permit:
        env.permits[job.row.id] = job.permit
    # This very commit may add rows for it, which must not be overtaken: events for an alias, or a child's notice.
    may_be_overtaken = instance.changes.aliases or instance.changes.child_starts
    if may_be_overtaken or session.is_ending or (env.pauses and env.is_paused(instance.saga)):
        gives_back = True
    report = job.permit and report_of(job.permit, row or job.row, outcome, env.now)
    following = session.next_job(instance, job.definition, env, all_seen and not gives_back, gives_back)
    if about_to and following and following.row is row:  # Its start is now on disk, so it may run.
        row.status, following.needs_start_mark = Status.RUNNING, False
        instance.touch(row)
    elif job.permit and report:
        call = ServiceCall(job.row.id or 0, job.lease_token, instance.id or 0, job.permit.starts_at, report=report)
        env.reports.append((job.permit.service.name, call))
    return following
