"""Whether each service can come back from an outage by itself."""

from collections.abc import Iterator

from sagaops_engine.checking.findings import Finding, FindingKind, warning
from sagaops_engine.definitions.catalog import Catalog
from sagaops_engine.definitions.commands import Effect
from sagaops_engine.definitions.model import DefinitionKind
from sagaops_engine.values import program


def service_findings(catalog: Catalog) -> Iterator[Finding]:
    callers = [
        each for each in catalog.definitions.values() if each.kind in (DefinitionKind.SAGA, DefinitionKind.COMMAND)
    ]
    for name, service in catalog.services.items():
        its = [each for each in callers if name in each.services]
        if service.down_on and all(each.effect is Effect.ONCE for each in its):
            message = (
                f"Only once commands use {name}, and none can be a probe. After an outage its work waits until an "
                f"operator runs: {program.name} unpause {name}"
            )
            yield warning(FindingKind.UNPROBED_SERVICE, name, message, its[0].source)
