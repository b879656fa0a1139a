"""Whether each step's payload and each command's arguments can be turned into their annotated types."""

from collections.abc import Iterator

from sagaops_engine.checking.findings import Finding, FindingKind, error
from sagaops_engine.definitions.catalog import Catalog
from sagaops_engine.definitions.model import CHILDREN, ENTRY


def annotation_findings(catalog: Catalog) -> Iterator[Finding]:
    functions = {name: command.function for name, command in catalog.commands.items()}
    for saga in catalog.definitions.values():
        for step, method in saga.step_methods.items():
            if step.event not in (ENTRY, CHILDREN):
                functions[f"{saga.name}.{step.name}"] = method.function
    for name, function in functions.items():
        if problem := function.annotation_problem():
            yield error(
                FindingKind.BAD_ANNOTATION, name, f"Every call of {name} would fail. {problem}", function.source
            )
