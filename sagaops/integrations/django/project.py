"""Reads a Django project: its `SAGAOPS` setting, and each installed app's `sagas` module."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any, cast

from django.apps import apps
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import DEFAULT_DB_ALIAS, connections
from django.utils.module_loading import import_string, module_has_submodule

from sagaops_engine.definitions.domain import Domain
from sagaops_engine.definitions.saga import BaseSaga
from sagaops_engine.errors import ConfigurationError, suggestion
from sagaops_engine.settings import Settings, SettingsArguments

_KEYS = ("DATABASE", *(name.upper() for name in SettingsArguments.__annotations__))
_IMPORTABLE = ("AROUND_STEP", "CLOCK", "DEPS", "LIFESPAN", "ON_FAILURE")
"""These may be given as dotted paths, since a settings module cannot import code that uses models."""


def read_alias() -> str:
    """The key in `DATABASES` of the database that holds the ledger."""
    alias: str = _options().get("DATABASE", DEFAULT_DB_ALIAS)
    if alias not in list(connections):
        raise ImproperlyConfigured(f"SAGAOPS['DATABASE'] must be a key of DATABASES: {', '.join(connections)}.")
    return alias


def read_settings() -> Settings:
    given = {key: value for key, value in _options().items() if key != "DATABASE"}
    arguments = {key.lower(): _imported(key, value) if key in _IMPORTABLE else value for key, value in given.items()}
    try:
        return Settings.parse(cast(SettingsArguments, arguments))
    except ConfigurationError as error:
        raise ImproperlyConfigured(f"In SAGAOPS: {error}") from None


def find_declarations() -> tuple[list[type[BaseSaga]], list[Domain]]:
    """The sagas and domains that the `sagas` modules define or import. Abstract sagas are left out."""
    apps.check_models_ready()
    with_sagas = [each.name for each in apps.get_app_configs() if module_has_submodule(each.module, "sagas")]
    values = [value for name in with_sagas for value in vars(import_module(f"{name}.sagas")).values()]
    # By `type`, because `isinstance` would evaluate Django's lazy objects.
    classes = [value for value in values if issubclass(type(value), type)]
    sagas = [each for each in classes if issubclass(each, BaseSaga) and "definition" in vars(each)]
    domains = [value for value in values if issubclass(type(value), Domain)]
    return list(dict.fromkeys(sagas)), list(dict.fromkeys(domains))


def _options() -> Mapping[str, Any]:
    options = getattr(settings, "SAGAOPS", {})
    if not isinstance(options, Mapping):
        raise ImproperlyConfigured('SAGAOPS must be a dict, as in SAGAOPS = {"DATABASE": "default"}.')
    for key in options:
        if key not in _KEYS:
            raise ImproperlyConfigured(f"SAGAOPS has no option {key!r}. {suggestion(str(key).upper(), _KEYS)}")
    return options


def _imported(key: str, value: object) -> object:
    if key == "AROUND_STEP" and isinstance(value, list | tuple):
        return [_imported(key, each) for each in value]
    try:
        return import_string(value) if isinstance(value, str) else value
    except ImportError as error:
        raise ImproperlyConfigured(f"SAGAOPS[{key!r}] names {value!r}, which cannot be imported: {error}") from error
