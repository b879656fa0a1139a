"""Everything that one app declares, by name and by event."""

from collections.abc import Iterable
from functools import cached_property

from msgspec.structs import replace

from sagaops_engine.definitions.checks import declaring
from sagaops_engine.definitions.commands import REFUSED, Command
from sagaops_engine.definitions.definition import Definition
from sagaops_engine.definitions.domain import Domain
from sagaops_engine.definitions.lost_steps import require_no_late_steps
from sagaops_engine.definitions.model import DefinitionKind
from sagaops_engine.definitions.outline import Outline
from sagaops_engine.definitions.saga import BaseSaga
from sagaops_engine.definitions.service import Service, by_name, limits_of
from sagaops_engine.errors import DefinitionError, NotFoundError, suggestion


class Catalog:
    """All the definitions, commands and services of one app, by name."""

    def __init__(self, sagas: Iterable[type[BaseSaga]] = (), domains: Iterable[Domain] = ()) -> None:
        self.definitions: dict[str, Definition] = {}
        self.domains: dict[str, Domain] = {}
        self.commands: dict[str, Command] = {}
        self.recipients: dict[str, list[Definition]] = {}
        self.services: dict[str, Service] = {}
        for saga in sagas:
            if not (isinstance(saga, type) and issubclass(saga, BaseSaga) and "definition" in vars(saga)):
                raise DefinitionError(f"{saga!r} is not a saga. Pass the class itself, and not an abstract one.")
            require_no_late_steps(saga, saga.definition)
            self._add(saga.definition)
        for domain in domains:
            self.add_domain(domain)

    @cached_property
    def outlines(self) -> dict[str, Outline]:
        return {name: self._with_commands(each.outline) for name, each in self.definitions.items()}

    @cached_property
    def fingerprints(self) -> dict[str, str]:
        return {name: self._with_commands(each).fingerprint for name, each in self.definitions.items()}

    def _with_commands(self, outline: Outline) -> Outline:
        if outline.kind in (DefinitionKind.PROCESS_MANAGER, DefinitionKind.POLICY):
            services = limits_of(command.service for command in self.commands.values())
            return replace(outline, app_commands=tuple(sorted(self.commands)), services=services)
        return outline

    def command(self, name: str) -> Command:
        """By its full name, or without the domain if only one domain has it."""
        matches = [command for full, command in self.commands.items() if name in (full, full.partition("::")[2])]
        if len(matches) > 1:
            raise NotFoundError(f"{name!r} could be {' or '.join(c.name for c in matches)}. Name the domain too.")
        if not matches:
            raise NotFoundError(f"There is no command {name!r}. {suggestion(name, self.commands)}")
        return matches[0]

    def add_domain(self, domain: Domain) -> None:
        if not isinstance(domain, Domain):
            raise DefinitionError(f"{domain!r} is not a Domain.")
        if self.domains.setdefault(domain.name, domain) is not domain:
            raise DefinitionError(f"Two domains are named {domain.name}. Rename one.")
        self.commands.update(domain.commands)
        for definition in domain.definitions.values():
            self._add(definition)
        domain.watchers.add(self)
        for derived in ("outlines", "fingerprints"):
            vars(self).pop(derived, None)

    def _add(self, definition: Definition) -> None:
        if (known := self.definitions.get(definition.name)) is definition:
            return
        if known:
            raise DefinitionError(f"Two declarations are named {definition.name}. Rename one.")
        self.definitions[definition.name] = definition
        self._add_services(definition)
        for event in definition.steps_for.keys() - {REFUSED}:
            self.recipients.setdefault(event, []).append(definition)

    def _add_services(self, definition: Definition) -> None:
        used = [each.service for each in (*definition.step_methods.values(), *definition.compensation_methods.values())]
        used += [self.commands[definition.name].service] if definition.uses else []
        with declaring(definition.name):
            self.services = by_name([*self.services.values(), *used])
            if shared := next((name for name in self.services if name in self.definitions), None):
                raise ValueError(f"{shared} is also a service's name, so `pause` could mean either. Rename the service")
