"""Imports the application that `--app module:attribute` names."""

import re
import sys
from contextlib import chdir, redirect_stdout
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from sagaops.cli.exits import UserCodeError
from sagaops_engine.errors import ConfigurationError, SagaopsError

if TYPE_CHECKING:
    from sagaops_engine.app import App


def load_app(name: str, folder: Path) -> "App":
    """It is imported as if run in `folder`, so that a relative path in it always means the same file."""
    from sagaops_engine.app import App

    module_name, _, attribute = name.partition(":")
    if module_name.endswith(".py") or "/" in module_name:
        meant = module_name.removesuffix(".py").strip("./").replace("/", ".")
        raise ConfigurationError(f"The app is named by its module, not by its file. Try: {meant}:{attribute or 'app'}")
    if not re.fullmatch(r"[\w-]+(\.[\w-]+)*:\w+", name):
        raise ConfigurationError(f"The app {name!r} must be written module:attribute, as in shop.sagas:app.")
    module = _imported(module_name, folder)
    app = getattr(module, attribute, None)
    if not isinstance(app, App):
        others = [f"{module_name}:{key}" for key, value in vars(module).items() if isinstance(value, App)]
        problem = f"{name} is not an App" if hasattr(module, attribute) else f"{module_name} has no {attribute!r}"
        fix = f"Did you mean {' or '.join(others)}?" if others else f"Add: {attribute} = App(database, sagas=[...])"
        raise ConfigurationError(f"{problem}. {fix}")
    return app


def _imported(name: str, folder: Path) -> ModuleType:
    sys.path[:0] = [each for each in dict.fromkeys((str(folder), str(Path.cwd()))) if each not in sys.path[:2]]
    try:
        with chdir(folder), redirect_stdout(sys.stderr):
            return import_module(name)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise ConfigurationError(
                f"There is no module {error.name!r} in {folder} or among the installed ones. "
                "Check the app's name, or run this in its folder."
            ) from None
        if isinstance(error, SagaopsError):
            raise ConfigurationError(f"{name} cannot be loaded. {error}") from None
        raise UserCodeError(f"Importing {name} raised the error above. Fix it, and try again.") from error
