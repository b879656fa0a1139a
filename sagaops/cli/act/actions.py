"""Makes the command of each action. Only one with options of its own has a function here."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from sagaops.cli import inputs
from sagaops.cli.act import corrections, handover
from sagaops.cli.act.operation import ActionRequest
from sagaops.cli.act.options import ActionOptions
from sagaops.cli.act.sagas import SagaArgument, act_on_saga
from sagaops.cli.exits import Code, UsageError
from sagaops.cli.selection import SagaAsOption, one_saga
from sagaops.cli.session import Session
from sagaops.presenting.actions import ACTION_TEXTS

if TYPE_CHECKING:
    from sagaops_engine.operating import ActionName


def action_command(name: "ActionName") -> Callable[..., Code]:
    def on_targets(request: ActionRequest) -> Code:
        return request.act(name)

    def on_saga(
        session: Session, options: ActionOptions, given: SagaArgument = None, saga: SagaAsOption = None
    ) -> Code:
        return act_on_saga(session, name, one_saga(given, saga), options)

    text = ACTION_TEXTS[name]
    command = _WITH_OWN_OPTIONS.get(name) or (on_saga if text.on_saga else on_targets)
    examples = "".join(f"\n  sagaops {name.replace('_', '-')} {example}" for example in text.examples)
    command.__doc__ = f"{text.help}\n\nExamples:{examples}"
    return command


def _resume(
    request: ActionRequest,
    payload: Annotated[
        str | None, Option(metavar="JSON", help="Replace the failed event's payload. @FILE reads it from a file.")
    ] = None,
    payload_of: Annotated[
        int | None, Option(metavar="ROW", min=1, help="Replace it with that of a conflicting event.")
    ] = None,
) -> Code:
    replacement = None if payload is None else inputs.json_object(payload, "--payload")
    return request.act("resume", payload=replacement, payload_of=payload_of)


def _replay(request: ActionRequest) -> Code:
    session, named = request.session, request.named
    if named.ids and all(each.isdecimal() for each in named.ids) and request.selection.saga is None:
        request = replace(request, named=replace(named, ids=None, row=[*map(int, named.ids), *(named.row or ())]))
    session.operator = session.operator_for(session.helpful_app())
    return request.act("replay")


def _resolve(
    request: ActionRequest,
    happened: Annotated[bool, Option("--happened", help="It took effect. Its undo is then owed.")] = False,
    not_happened: Annotated[bool, Option("--not-happened", help="It did not. That counts as a refusal.")] = False,
    run_again: Annotated[bool, Option("--run-again", help="Run it once more.")] = False,
    emit: Annotated[
        list[str] | None, Option(metavar="EVENT=JSON", help="With --happened, an event that it should have emitted.")
    ] = None,
) -> Code:
    answers = {"happened": happened, "not_happened": not_happened, "run_again": run_again}
    given = [answer for answer, is_given in answers.items() if is_given]
    if len(given) != 1:
        raise UsageError("Give one answer: --happened, --not-happened or --run-again.")
    if emit and not happened:
        raise UsageError("--emit goes with --happened.")
    events = tuple(map(_event, emit or ()))
    return request.act("resolve", answer=given[0], events=events)


def _unpause(
    session: Session,
    options: ActionOptions,
    given: SagaArgument = None,
    saga: SagaAsOption = None,
    shift_deadlines: Annotated[
        bool, Option("--shift-deadlines", help="Give each instance back the time that the pause took.")
    ] = False,
) -> Code:
    return act_on_saga(session, "unpause", one_saga(given, saga), options, shift_deadlines=shift_deadlines)


def _event(given: str) -> tuple[str, dict[str, Any]]:
    name, _, payload = given.partition("=")
    if not payload:
        raise UsageError("""--emit takes a name and a payload, as in --emit 'WireSent={"ref": "TRF-7"}'.""")
    return name, inputs.json_object(payload, "--emit")


_WITH_OWN_OPTIONS: "dict[ActionName, Callable[..., Code]]" = {
    "resume": _resume,
    "replay": _replay,
    "resolve": _resolve,
    "unpause": _unpause,
    "extend": corrections.extend,
    "edit": corrections.edit,
    "restart": corrections.restart,
    "withdraw": corrections.withdraw,
    "mute": handover.mute,
    "note": handover.note,
}
