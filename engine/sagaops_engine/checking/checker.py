"""Runs every check."""

from collections.abc import Iterator, Mapping
from typing import Protocol

from sagaops_engine.checking.annotations import annotation_findings
from sagaops_engine.checking.contexts import context_type_findings, live_context_findings
from sagaops_engine.checking.deploys import deploy_findings
from sagaops_engine.checking.findings import Finding, to_allow_list, without_allowed
from sagaops_engine.checking.processes import ProcessCheck
from sagaops_engine.checking.registration import registration_findings
from sagaops_engine.checking.sagas import SagaCheck
from sagaops_engine.checking.services import service_findings
from sagaops_engine.checking.verbs import verb_findings
from sagaops_engine.checking.wiring import Wiring
from sagaops_engine.definitions.catalog import Catalog
from sagaops_engine.definitions.model import DefinitionKind
from sagaops_engine.errors import ConfigurationError
from sagaops_engine.store.database import Database
from sagaops_engine.store.deploys import live_work


class Application(Protocol):
    @property
    def catalog(self) -> Catalog: ...
    @property
    def database(self) -> Database: ...


def check(app: Application | Catalog, *, allow: Mapping[str, str] | None = None, live: bool = False) -> list[Finding]:
    """The mistakes in an app's declarations, errors first.

    `allow` maps the key of each accepted finding to the reason. Only with `live` is the app's database read,
    to find what this code would strand there.
    """
    allowed = to_allow_list({} if allow is None else allow)
    catalog = getattr(app, "catalog", app)
    if not isinstance(catalog, Catalog):
        raise ConfigurationError(f"check takes an App, not {app!r:.60}. Give it App(database, sagas, domains).")
    findings = list(dict.fromkeys(_declared(catalog)))
    if live:
        if isinstance(app, Catalog):
            raise ConfigurationError("live=True needs a database. Give check the App.")
        findings += deploy_findings(catalog, live_work(app.database))
        findings += live_context_findings(catalog, app.database)
    return sorted(without_allowed(findings, allowed, saw_ledger=live), key=_place)


def _declared(catalog: Catalog) -> Iterator[Finding]:
    wiring = Wiring(catalog)
    yield from wiring.findings()
    yield from registration_findings(catalog)
    yield from annotation_findings(catalog)
    yield from context_type_findings(catalog)
    yield from service_findings(catalog)
    for definition in catalog.definitions.values():
        if definition.kind is DefinitionKind.SAGA:
            yield from SagaCheck(definition, catalog).findings()
            yield from verb_findings(definition, catalog)
        elif definition.kind is DefinitionKind.PROCESS_MANAGER:
            yield from ProcessCheck(definition, wiring).findings()


def _place(finding: Finding) -> tuple[object, ...]:
    source = finding.source
    return (not finding.is_error, source is None, source and (source.file, source.line), finding.key)
