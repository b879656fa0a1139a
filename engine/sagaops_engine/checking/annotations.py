"""Whether each step's payload and each command's arguments can be turned into their annotated types."""

from collections.abc import Iterator

from sagaops_engine.checking.findings import Finding, FindingKind, error
from sagaops_engine.definitions.catalog import Catalog


def annotation_findings(catalog: Catalog) -> Iterator[Finding]:
    functions = {name: command.function for name, command in catalog.commands.items()}
    for saga in catalog.definitions.values():
        for step in saga.steps if saga.saga_class else ():
            functions[f"{saga.name}.{step.name}"] = saga.step_methods[step.event].function
    for name, function in functions.items():
        if problem := function.annotation_problem():
            yield error(
                FindingKind.BAD_ANNOTATION, name, f"Every call of {name} would fail. {problem}", function.source
            )
