"""The command line that equals an action."""

from collections.abc import Sequence

from sagaops_engine.operating.actions.base import TargetAction
from sagaops_engine.operating.actions.registry import Action
from sagaops_engine.operating.actions.withdraw import Withdraw
from sagaops_engine.operating.shared.command_lines import CommandLine, about, command_line, option
from sagaops_engine.operating.shared.targets import Target, TargetSet
from sagaops_engine.values.masking import Masker


def command_for(
    action: Action, targets: TargetSet | Sequence[Target] | str, *others: str, masker: Masker | None = None
) -> CommandLine:
    """`targets` may name a saga or a failure group, and `others` are more options.

    Instances of several sagas take a command each.
    """
    name, own = action.name.replace("_", "-"), action.handler.command_options(masker or Masker(()))
    options = [*own, *option("--reason", action.reason or None), *others]
    if isinstance(action.handler, Withdraw):
        return command_line(name, action.handler.operation, *options)
    if isinstance(targets, str):
        named = ["--failure", targets] if isinstance(action.handler, TargetAction) else [targets]
        return command_line(name, *named, *options)
    if isinstance(targets, TargetSet):
        return command_line(name, *_selection(targets), *options)
    by_saga: dict[str, list[str]] = {}
    for target in targets:
        if not target.row_id:
            by_saga.setdefault(target.saga, []).append(target.correlation_id)
    lines = [about(name, saga, ids, *options) for saga, ids in by_saga.items()]
    if rows := [word for target in targets for word in option("--row", target.row_id)]:
        lines.append(command_line(name, *rows, *options))
    return CommandLine(tuple(command for line in lines for command in line.commands))


def _selection(chosen: TargetSet) -> list[str]:
    everything = ["--all"] if chosen.is_whole else []
    if chosen.subject == "instances":
        return [*option("--where", chosen.filter or None), *everything]
    field, _, group = chosen.filter.partition(":")
    if field == "failure" and group.isalnum():
        return ["--failure", group]
    return [*option("--rows", chosen.filter or "row:>0"), *everything]
