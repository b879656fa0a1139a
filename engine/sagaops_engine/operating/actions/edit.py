"""The action `edit`, which changes values in an instance's context."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import filterfalse
from typing import Any

from sagaops_engine.decisions import interventions
from sagaops_engine.decisions.instances import Instance
from sagaops_engine.definitions.model import DefinitionKind
from sagaops_engine.errors import InputError, PayloadError
from sagaops_engine.operating.actions.base import NotApplicable, Verdict
from sagaops_engine.operating.actions.on_instances import InstanceAction, require_unchanged, require_unfinished
from sagaops_engine.operating.shared.command_lines import option
from sagaops_engine.operating.shared.context_changes import context_changes
from sagaops_engine.operating.shared.targets import Target
from sagaops_engine.operating.shared.wording import listed
from sagaops_engine.store.batches import to_json
from sagaops_engine.store.operating.audit_trail import OutcomeRule
from sagaops_engine.store.operating.hiding import copy_finder
from sagaops_engine.store.operating.snapshot import Snapshot
from sagaops_engine.values import context_edits, contexts, documents
from sagaops_engine.values.context_edits import Path, parse_path, path_text, value_at
from sagaops_engine.values.documents import MISSING
from sagaops_engine.values.masking import MASK, Masker
from sagaops_engine.values.text import digest


@dataclass(frozen=True)
class Edit(InstanceAction):
    values: Mapping[str, Any] = field(default_factory=dict)
    """The new value for each path."""
    unset: Sequence[str] = ()
    """The paths to remove."""

    is_final, asks_first, is_on_whole_instance = False, True, True
    outcome_rule, comes = OutcomeRule(needs_worker="never"), "before_row"

    def __post_init__(self) -> None:
        if not (isinstance(self.values, Mapping) and isinstance(self.unset, list | tuple)):
            raise InputError("edit takes a dict of paths and values, and a list of paths as unset.")
        if not (paths := [*map(parse_path, (*self.values, *self.unset))]):
            raise InputError("edit needs a value to set or to remove.")
        given = set(paths)
        overlaps = len(given) < len(paths) or any(path[:n] in given for path in paths for n in range(1, len(path)))
        if overlaps:
            raise InputError("One path is given twice, or lies inside another. Give each value once.")
        _ = self._new_values  # One that cannot be stored, such as a mask, is refused before any target is read.

    @cached_property
    def _new_values(self) -> dict[Path, Any]:
        return {parse_path(path): value for path, value in contexts.with_typed_strings(self.values, "edit").items()}

    @cached_property
    def _plain_values(self) -> dict[Path, Any]:
        """In JSON's own types."""
        stored = {path: contexts.encode_typed_strings({"value": value}) for path, value in self._new_values.items()}
        return {path: documents.decode(each.text)["value"] for path, each in stored.items()}

    def intervene(self, snapshot: Snapshot, target: Target, instance: Instance) -> Verdict:
        _require_editable(instance)
        old = contexts.StoredContext(instance.context, instance.progress.context_types)
        condition = require_unchanged(target, instance, digest(old.text, length=12))
        try:
            new = self._applied_to(old)
            if definition := snapshot.catalog.definitions.get(instance.saga):
                definition.load_context(new.text, new.types, instance.progress.visited)
        except (InputError, PayloadError) as error:
            raise NotApplicable(str(error)) from None
        before = snapshot.masker.decode(old.text, instance.progress.secrets)
        after = self._shown_after(snapshot.masker, before)
        changes = context_changes(before, after) + self._masked_changes(before, after)
        if not changes and new.types == old.types:
            raise NotApplicable("Its context has those values already.")
        warnings = tuple(self._warnings(instance, documents.decode(old.text)))
        row = interventions.edit_context(
            instance, new, snapshot.now, self.stored_reason, copy_finder(snapshot, instance)
        )
        return Verdict(target, None, condition, row, "; ".join(changes) or "Only a type changes.", warnings)

    def _applied_to(self, stored: contexts.StoredContext) -> contexts.StoredContext:
        document = contexts.decode_typed_strings(stored)
        self._change(document, self._new_values)
        return contexts.encode_typed_strings(document)

    def _shown_after(self, masker: Masker, before: Any) -> Any:
        """The masked context is edited, so that a value stays masked if the edit takes away the name in its pair."""
        document = deepcopy(before)
        self._change(document, self._without_own_copies(masker), is_hidden=partial(_is_under_mask, before))
        return masker.decode(to_json(document))

    def _without_own_copies(self, masker: Masker) -> dict[Path, Any]:
        """Masks a secret that this edit gives twice. Looking for stored ones would confirm a guess at them."""
        nested = [_nested(path, value) for path, value in self._plain_values.items()]
        copies = masker.copies_within(to_json({"values": nested}))
        return {path: masker.without_copies(value, copies) for path, value in self._plain_values.items()}

    def _change(
        self, document: Any, values: Mapping[Path, Any], is_hidden: Callable[[Path], bool] = lambda _: False
    ) -> None:
        for path in filterfalse(is_hidden, values):
            context_edits.set_value(document, path, values[path])
        # From the end of each list, so that one removal does not move the next.
        for path in sorted(filterfalse(is_hidden, map(parse_path, self.unset)), key=_order, reverse=True):
            context_edits.remove_value(document, path)

    def _masked_changes(self, before: Any, after: Any) -> list[str]:
        """They are listed whether or not they differ, or a preview would confirm a guess at a secret."""
        masked = [path for path in self._new_values if _is_masked(before, path) and _is_masked(after, path)]
        removed = [path for path in map(parse_path, self.unset) if _is_under_mask(after, path)]
        return [f"{path_text(path)}: a masked value is changed" for path in (*masked, *removed)]

    def _warnings(self, instance: Instance, old: documents.Document) -> Iterator[str]:
        for path in self._new_values:
            if value_at(old, path) is MISSING:
                yield f"{path_text(path)} is new in its context. Check its spelling."
        if instance.kind == DefinitionKind.PROCESS_MANAGER and (instance.run_first or instance.progress.owed):
            yield "The commands and undos that its legs have already asked for keep their arguments."

    def command_options(self, masker: Masker) -> list[str]:
        words = []
        for path, plain in self._without_own_copies(masker).items():
            words += option("--set", f"{path_text(path)}={to_json(_masked_at(masker, path, plain))}")
        return [*words, *(word for path in self.unset for word in option("--unset", path))]

    def audit_detail(self) -> str | None:
        return listed([*self.values, *self.unset])


def _require_editable(instance: Instance) -> None:
    # After the end, a `when_late` step still reads the context, and so does a child's parent.
    if not (instance.open_rows or instance.progress.parent):
        require_unfinished(instance)
    if instance.state is None:
        raise NotApplicable("It has no context until its start has committed.")
    if running := instance.running_row:
        raise NotApplicable(f"{running.name} is running, and its commit would overwrite the edit. Try again after it.")


def _order(path: Path) -> list[tuple[bool, str | int]]:
    return [(isinstance(step, int), step) for step in path]


def _is_masked(shown: Any, path: Path) -> bool:
    """Whether a mask stands for the value, for something around it or for a part of it."""
    value = value_at(shown, path)
    return _is_under_mask(shown, path) or (value is not MISSING and MASK in to_json(value))


def _is_under_mask(shown: Any, path: Path) -> bool:
    return any(value_at(shown, path[:length]) == MASK for length in range(1, len(path)))


def _keys(path: Path) -> Path:
    return tuple(step for step in path if isinstance(step, str))


def _nested(path: Path, value: Any) -> Any:
    for key in reversed(_keys(path)):
        value = {key: value}
    return value


def _masked_at(masker: Masker, path: Path, value: Any) -> Any:
    shown = value_at(masker.mask(_nested(path, value)), _keys(path))
    return MASK if shown is MISSING else shown
