"""Finds and reads `sagaops.toml`, or `[tool.sagaops]` in `pyproject.toml`."""

import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Final
from urllib.parse import quote

from sagaops_engine.errors import ConfigurationError, suggestion
from sagaops_engine.values.file_names import is_file_name

FILE_NAME: Final = "sagaops.toml"

_KINDS: Final[dict[str, tuple[type, str]]] = {
    "db": (str, 'a URL or a path in quotes, as in db = "sagaops.db"'),
    "app": (str, 'a name in quotes, as in app = "shop.sagas:app"'),
    "read_only": (bool, "true or false"),
    "secret_keys": (list, 'a list of words, as in secret_keys = ["iban"]'),
    "allow": (dict, "a table of findings and the reasons for allowing them"),
}


@dataclass(frozen=True)
class Configuration:
    file: Path | None = None
    db: str | None = None
    app: str | None = None
    read_only: bool = False
    secret_keys: list[str] = field(default_factory=list)
    allow: dict[str, str] = field(default_factory=dict)


def find_file(folder: Path) -> Path | None:
    """The nearest configuration, here or in a parent folder."""
    for each in (folder, *folder.parents):
        if (each / FILE_NAME).is_file():
            return each / FILE_NAME
        project = each / "pyproject.toml"
        # Another project's file is not ours to find fault with.
        if project.is_file() and b"sagaops" in project.read_bytes() and _section(project) is not None:
            return project
    return None


def load(folder: Path, profile: str | None = None) -> Configuration:
    file = find_file(folder)
    if file is None:
        if profile:
            raise ConfigurationError(f"There is no {FILE_NAME} here or above to hold the profile {profile!r}.")
        return Configuration()
    values, profiles = _with_profiles(file)
    if profile:
        if profile not in profiles:
            raise ConfigurationError(f"{file} has no profile {profile!r}. {suggestion(profile, profiles)}")
        own = profiles[profile]
        values = {**values, **own, "secret_keys": [*values.get("secret_keys", []), *own.get("secret_keys", [])]}
    if "db" in values:
        values["db"] = _anchored(values["db"], file.parent)
    return Configuration(file, **values)


def profile_names(folder: Path) -> list[str]:
    file = find_file(folder)
    return list(_with_profiles(file)[1]) if file else []


def _with_profiles(file: Path) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
    values = _section(file)
    if not isinstance(values, dict):
        raise ConfigurationError(f"In {file}, tool.sagaops must be a table: [tool.sagaops]")
    profiles = values.pop("profiles", {})
    if not (isinstance(profiles, dict) and all(isinstance(each, dict) for each in profiles.values())):
        raise ConfigurationError(f"In {file}, each profile must be a table of its own, as in [profiles.staging].")
    _check(values, str(file), ("profiles",))
    for name, own in profiles.items():
        _check(own, f"the profile {name!r} of {file}")
    return values, profiles


def _section(file: Path) -> Any:
    try:
        document = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise ConfigurationError(f"{file} is not UTF-8 text. Save it again as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise ConfigurationError(f'{file} is not valid TOML: {error}. A setting looks like: db = "x.db"') from None
    return document if file.name == FILE_NAME else document.get("tool", {}).get("sagaops")


def _check(values: Mapping[str, Any], place: str, others: tuple[str, ...] = ()) -> None:
    for key, value in values.items():
        if key not in _KINDS:
            hint = "Did you mean 'db'?" if key.startswith(("database", "url")) else suggestion(key, [*_KINDS, *others])
            raise ConfigurationError(f"There is no setting {key!r} in {place}. {hint}")
        kind, wanted = _KINDS[key]
        if not isinstance(value, kind) or value == "":
            raise ConfigurationError(f"In {place}, {key} must be {wanted}.")


def _anchored(database: str, folder: Path) -> str:
    """A relative SQLite path counts from the configuration's folder, wherever the command is run."""
    if url := re.fullmatch(r"(sqlite(?:\+\w+)?:///)(?![/~]|:memory:)(.+)", database):
        return f"{url[1]}{quote(str(folder))}/{url[2]}"
    if not is_file_name(database) or database == ":memory:" or database.startswith("~"):
        return database
    return str(folder / database)
