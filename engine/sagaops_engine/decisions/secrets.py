"""Notes which secrets a step, a command or a leg has copied, since no key may say so where they now are.

Each row and each context keeps its own list. So a secret stays masked however often it is passed on, and after the
instance that it came from has been pruned.
"""

from collections.abc import Sequence
from functools import cache

from msgspec.structs import replace

from sagaops_engine.decisions.environment import Environment
from sagaops_engine.decisions.instances import Instance
from sagaops_engine.decisions.rows import Row
from sagaops_engine.values.masking import SECRET_WORDS, Masker
from sagaops_engine.values.secret_values import KnownValues


@cache
def _masker(more_words: tuple[str, ...]) -> Masker:
    return Masker((*SECRET_WORDS, *more_words))


def trace_secrets(
    instance: Instance, row: Row, context_before: str, env: Environment, children: Sequence[Instance] = ()
) -> None:
    """Call it once the row's result has been applied. `children` are those that a CHILDREN step was given."""
    changes, progress, detail = instance.changes, instance.progress, row.detail
    sources = [row.payload, detail.secrets, detail.headers, progress.secrets]
    for child in children:
        sources += (child.context, child.progress.secrets)
    added = changes.added + changes.messages + changes.child_starts
    made = [each for each in added if each.payload] if added else ()
    if made or changes.publications:  # A context may be large, so most steps do without a look at it.
        sources += {context_before, instance.context}
    if not (secrets := _masker(env.settings.secret_keys).named_secrets(sources)):
        return
    known = KnownValues(each for each in secrets if str(each) != instance.correlation_id)
    if instance.context is not context_before:
        progress.secrets = known.copies_in(instance.context)
    for publication in changes.publications:
        publication.secrets = publication.secrets or known.copies_in(publication.payload)
    for each in made:
        each.detail.secrets = each.detail.secrets or known.copies_in(each.payload)
        if (undo := each.detail.undo) and not undo.secrets:
            each.detail.undo = replace(undo, secrets=known.copies_in(undo.arguments))
