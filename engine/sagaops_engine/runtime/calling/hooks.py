"""Calls users' code inside the application's `around_step` hooks, and with its `deps`."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from contextvars import Context, copy_context
from functools import partial
from types import MappingProxyType
from typing import Any

from sagaops_engine.decisions.outcomes import Raised, RowOutcome
from sagaops_engine.decisions.rows import Kind
from sagaops_engine.errors import DefinitionError
from sagaops_engine.runtime.calling.attempts import RunningAttempt, current_attempt
from sagaops_engine.runtime.calling.calls import UserCall
from sagaops_engine.runtime.calling.lifespan import Lifespan
from sagaops_engine.runtime.reporting import log, masked
from sagaops_engine.settings import ActiveAttempt, StepHook
from sagaops_engine.values import headers


class HookedCall(UserCall):
    """A call in an app that has hooks, `deps` or a lifespan. Other apps use the base class, and pay nothing for these.

    A hook can fail a try, but never make one succeed: an error that it swallows is raised again.
    """

    _done_callbacks: Sequence[Callable[[BaseException | None], object]] = ()
    _has_answered = False
    """The function has returned, or has called `fail`."""
    _function_error: BaseException | None = None

    def use(self, hooks: Sequence[StepHook], deps: object, lifespan: Lifespan | None) -> None:
        self._hooks, self._lifespan, self.attempt.deps = hooks, lifespan, deps

    async def run(self) -> None:
        current_attempt.set(self.attempt)
        if self._lifespan:
            await self._get_deps(self._lifespan)
        if not self._hooks:
            await self._call_function()
            return
        self._active = _describe(self.attempt)
        self._done_callbacks = self._active.done_callbacks
        try:
            await self._call_inside(self._hooks)
        except BaseException as error:
            self.attempt.is_overruled = self._has_answered and error is not self._function_error
            raise

    def report(self, outcome: RowOutcome) -> None:
        for callback in self._done_callbacks:
            try:
                callback(outcome.error if isinstance(outcome, Raised) else None)
            except Exception:  # The outcome is settled, and on the timekeeper's thread this would end every time limit.
                log.exception("A hook's done callback raised")

    async def _get_deps(self, lifespan: Lifespan) -> None:
        loop = asyncio.get_running_loop() if self.task else self._loops.get()
        self.held_loops = (loop,)
        deps = lifespan.deps_on(loop)
        if not deps.done():
            await self._wait_for(_result_of(deps))
        self.attempt.deps = deps.result()

    async def _call_inside(self, hooks: Sequence[StepHook]) -> None:
        if not hooks or self.interruption:
            await self._call_function()
            return
        manager, inner_error, its_frames = hooks[0](self._active), None, None

        async def call_the_rest() -> None:
            nonlocal inner_error, its_frames
            try:
                await self._call_inside(hooks[1:])
            except BaseException as error:
                inner_error, its_frames = error, error.__traceback__
                raise

        if self.task and isinstance(manager, AbstractAsyncContextManager):
            async with manager:
                await call_the_rest()
        elif isinstance(manager, AbstractContextManager):
            with manager:
                await call_the_rest()
        elif isinstance(manager, AbstractAsyncContextManager):
            await self._call_inside_async_hook(manager, call_the_rest)
        else:
            name = getattr(hooks[0], "__qualname__", hooks[0])
            raise DefinitionError(f"The hook {name} must return a context manager, not {type(manager).__name__}.")
        if inner_error is not None:
            raise inner_error.with_traceback(its_frames)

    async def _call_function(self) -> None:
        """Hooks see a try that was cut off as its interruption, and not as a cancellation or a success."""
        if not self.interruption:  # A hook may have hung until the try was given up, and another try may be running.
            try:
                await super().run()
            except BaseException as error:
                self._function_error, self._has_answered = error, self.attempt.has_given_up
                if not self.interruption:
                    raise
            else:
                self._has_answered = self.has_function_returned = True
        if self.interruption:
            raise self.interruption

    async def _call_inside_async_hook(
        self, manager: AbstractAsyncContextManager[Any], call_the_rest: Callable[[], Awaitable[None]]
    ) -> None:
        """For a `def`, which stays on its thread while a task on the event loop holds the hook open."""
        loop = self.held_loops[0] if self.held_loops else self._loops.get()
        self.held_loops = (loop,)
        holder = _HookHolder(manager)
        try:
            self.loop = loop
            exited = asyncio.run_coroutine_threadsafe(self.as_task(holder.hold), loop)
            exited.add_done_callback(lambda _: None if holder.entered.done() else holder.entered.set_result(None))
            if (hooks_context := holder.entered.result()) is not None:
                # While the `def` runs there is nothing to cancel, so at its time limit it is abandoned.
                task, self.loop, self.task = self.task, None, None
                error = await _error_of(call_the_rest, hooks_context)
                self.loop, self.task = loop, task
                holder.body_ended.set_result(error)
            _, error = exited.result()
        finally:
            self.loop = self.task = None
            if not holder.body_ended.done():  # A signal has broken into this thread.
                holder.body_ended.set_result(asyncio.CancelledError())
        if error is not None:
            raise error


class _HookHolder:
    """Enters and leaves an async hook in one task, around a body that runs on another thread."""

    def __init__(self, manager: AbstractAsyncContextManager[Any]) -> None:
        self._manager = manager
        self.entered: Future[Context | None] = Future()
        """The context variables inside the hook, or None if it could not be entered."""
        self.body_ended: Future[BaseException | None] = Future()

    async def hold(self) -> None:
        async with self._manager:
            self.entered.set_result(copy_context())
            body_ended, cancellation = asyncio.wrap_future(self.body_ended), None
            # The thread cannot be stopped, so what the hook holds, such as a lock, is kept until the body has ended.
            while not body_ended.done():
                try:
                    await asyncio.shield(body_ended)
                except asyncio.CancelledError as cancelled:
                    cancellation = cancelled
            if (error := body_ended.result()) is not None:
                raise error
            if cancellation:
                raise cancellation


async def _error_of(call: Callable[[], Awaitable[None]], variables: Context) -> BaseException | None:
    """Calls it with those context variables, and returns what it raised."""
    tokens = [variable.set(value) for variable, value in variables.items()]
    try:
        await call()
    except BaseException as error:
        return error
    finally:
        for token in tokens:
            token.var.reset(token)
    return None


async def _result_of(future: Future[Any]) -> Any:
    return await asyncio.wrap_future(future)


def _describe(attempt: RunningAttempt) -> ActiveAttempt:
    job, row = attempt.job, attempt.job.row
    kind = "compensation" if row.kind == Kind.COMPENSATION else "command" if job.command else "step"
    inherited = headers.decode(row.detail.headers)
    attempt.staged_headers = dict(inherited)
    return ActiveAttempt(
        saga=row.saga,
        correlation_id=row.correlation_id,
        name=row.name,
        attempt=job.attempts + 1,
        kind=kind if job.function else "for_each",
        row_id=row.id or 0,
        headers=MappingProxyType(inherited),
        deps=attempt.deps,
        staged_headers=attempt.staged_headers,
        mask=partial(masked, row=row, instance=job.instance),
    )
