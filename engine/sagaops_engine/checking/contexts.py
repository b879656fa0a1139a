"""Whether each saga's context type is usable, and fits the contexts that the ledger holds."""

from collections import Counter
from collections.abc import Iterator

from sagaops_engine.checking.findings import Finding, FindingKind, Severity, error
from sagaops_engine.definitions.catalog import Catalog
from sagaops_engine.definitions.context_types import ContextType, has_started
from sagaops_engine.definitions.definition import Definition
from sagaops_engine.errors import PayloadError
from sagaops_engine.store.contexts import live_contexts
from sagaops_engine.store.database import Database
from sagaops_engine.values.text import counted

_WORDING = {
    FindingKind.CHANGED_CONTEXT: (
        Severity.ERROR,
        "whose context does not fit {type}",
        "Their next step would fail. Give a new field a default, or have the type accept the old value.",
    ),
    FindingKind.GONE_FIELD: (
        Severity.WARNING,
        "with a stored key that {type} lacks",
        "The key is kept. If its field was renamed, make sure that a validation alias reads it.",
    ),
}


def context_type_findings(catalog: Catalog) -> Iterator[Finding]:
    for name, definition in catalog.definitions.items():
        if definition.context_type and (problem := definition.context_type.problem()):
            message = f"Every step of {name} would fail. {problem}"
            yield error(FindingKind.BAD_ANNOTATION, f"{name}.context", message, definition.source)


def live_context_findings(catalog: Catalog, database: Database) -> Iterator[Finding]:
    for definition in catalog.definitions.values():
        if definition.context_type and not definition.context_type.problem():
            yield from _live_findings(definition, definition.context_type, database)


def _live_findings(definition: Definition, context_type: ContextType, database: Database) -> Iterator[Finding]:
    """One finding for each field of the context, with the first instance as its example."""
    counts: Counter[tuple[FindingKind, str]] = Counter()
    examples: dict[tuple[FindingKind, str], str] = {}
    for correlation_id, text, progress in live_contexts(database, definition.name):
        problems = _problems(context_type, text, progress.context_types, has_started(progress.visited))
        counts.update(problems.keys())
        for key, problem in problems.items():
            examples.setdefault(key, f"{correlation_id!r} ({problem})")
    for (kind, field), count in counts.items():
        severity, relation, advice = _WORDING[kind]
        message = (
            f"{definition.name} has {counted(count, 'instance')} "
            f"{relation.format(type=context_type.name)}, such as {examples[kind, field]}. {advice}"
        )
        yield Finding(kind, severity, f"{definition.name}.{field}", message, definition.source, count)


def _problems(
    context_type: ContextType, text: str, types: str | None, is_complete: bool
) -> dict[tuple[FindingKind, str], str]:
    """By kind and top-level field."""
    from sagaops_engine.values.typed_contexts import Misfit, path_text  # It loads pydantic.

    try:
        loaded = context_type.load(text, types, has_started=is_complete)
    except PayloadError as refusal:
        misfit = refusal if isinstance(refusal, Misfit) else refusal.__cause__
        assert isinstance(misfit, Misfit)
        return {
            (FindingKind.CHANGED_CONTEXT, path_text(path[:1])): f"{path_text(path)}: {problem}"
            for path, problem in misfit.problems.items()
        }
    paths = [(*each.path, key) for each in loaded.unknown for key in each.values]
    return {(FindingKind.GONE_FIELD, path_text(path[:1])): path_text(path) for path in paths}
