"""Notes which secrets a publisher, a step, a command, a leg or an operator has copied, as no key may say so there.

Each row and each context keeps its own list. So a secret stays masked however often it is passed on, and after the
instance that it came from has been pruned.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache

from msgspec.structs import replace

from sagaops_engine.decisions.environment import Environment
from sagaops_engine.decisions.instances import Instance
from sagaops_engine.decisions.rows import Row
from sagaops_engine.settings import Settings
from sagaops_engine.values import documents, headers
from sagaops_engine.values.contexts import StoredContext
from sagaops_engine.values.masking import SECRET_WORDS, Masker
from sagaops_engine.values.secret_values import KnownValues, Secret, leaves


@cache
def _masker(more_words: tuple[str, ...]) -> Masker:
    return Masker((*SECRET_WORDS, *more_words))


def trace_secrets(
    instance: Instance,
    row: Row,
    context_before: str,
    env: Environment,
    children: Sequence[Instance] = (),
    written: StoredContext | None = None,
) -> None:
    """Call it once the row's result has been applied.

    `children` are those that a CHILDREN step was given, and `written` is the context as a step left it.
    """
    changes, progress, detail = instance.changes, instance.progress, row.detail
    added = changes.added + changes.messages + changes.child_starts
    made = [each for each in added if each.payload] if added else ()
    has_new_context = instance.context is not context_before
    has_sent = made or changes.publications or changes.aliases
    if not (has_new_context or has_sent):
        return
    masker = _masker(env.settings.traced_keys)
    sources = [progress.secrets, detail.secrets, detail.headers, row.payload]
    names = written.names if written and written.text is instance.context else None
    if names is None or not masker.keys.harmless.issuperset(names):
        sources.append(instance.context)
    if has_sent:  # A context may be large, and mostly has its list already.
        sources.append(context_before if has_new_context else None)
        # What it has written counts too, since the code may have fetched a secret itself.
        sources += (each.payload for each in made)
        sources += (text for each in changes.publications for text in (each.payload, each.headers))
    for child in children:
        sources += (child.progress.secrets, child.context)
    if not (secrets := masker.named_secrets(sources)):
        return
    known = _known(instance, secrets)
    if has_new_context:
        progress.secrets = known.copies_in(instance.context)
    for publication in changes.publications:
        publication.secrets = publication.secrets or known.copies_in(publication.payload)
        publication.headers = headers.with_copies_noted(publication.headers, known.copies_in(publication.headers))
    for each in made:
        each.detail.secrets = each.detail.secrets or known.copies_in(each.payload)
        if (undo := each.detail.undo) and not undo.secrets:
            each.detail.undo = replace(undo, secrets=known.copies_in(undo.arguments))
    changes.secret_aliases += tuple(each for each in changes.aliases if known.is_in_alias(each[1]))


def trace_dispatch(command: Row, instance: Instance, step: Row, settings: Settings) -> None:
    """For a command that a step dispatches, which is stored before the step commits."""
    detail = command.detail
    given = (instance.progress.secrets, step.detail.secrets, step.detail.headers, step.payload, instance.context)
    if secrets := _masker(settings.traced_keys).named_secrets((*given, command.payload)):
        known = _known(instance, secrets)
        detail.secrets = known.copies_in(command.payload)
        detail.headers = headers.with_copies_noted(detail.headers, known.copies_in(detail.headers))


def trace_outside(
    payload: str, sent_headers: str | None, words: tuple[str, ...], rows: Iterable[Row] = ()
) -> tuple[str | None, str | None]:
    """For a payload and headers from outside: the copies in the first, and the second with its own noted."""
    masker = _masker(words)
    in_payload, in_headers = masker.named_secrets((payload,)), masker.named_secrets((sent_headers,))
    if not (in_payload or in_headers):
        return None, sent_headers
    ids = {row.correlation_id for row in rows}
    known = KnownValues(each for each in in_payload + in_headers if str(each) not in ids)
    copies_in_headers = _copies_beside(in_headers, sent_headers, known)
    return _copies_beside(in_payload, payload, known), headers.with_copies_noted(sent_headers, copies_in_headers)


def _copies_beside(named: list[Secret], document: str | None, known: KnownValues) -> str | None:
    """Most secrets stand only under their own key. Listing those too would make filters read every such row."""
    return known.copies_among(Counter(leaves(documents.decode(document))) - Counter(named)) if document else None


def copies_from_operator(
    instance: Instance, document: str, sources: Iterable[str | None], words: tuple[str, ...]
) -> str | None:
    """The secrets in a context or a payload that an operator has written: its own, or those of the sources."""
    secrets = _masker(words).named_secrets((*sources, document))
    return _known(instance, secrets).copies_in(document) if secrets else None


def _known(instance: Instance, secrets: list[Secret]) -> KnownValues:
    """The likeliest come first, since only the first secrets are searched for inside strings."""
    return KnownValues(each for each in secrets if str(each) != instance.correlation_id)
