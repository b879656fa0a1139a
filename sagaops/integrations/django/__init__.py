"""sagaops as a Django app. Add this package to `INSTALLED_APPS`, and import `app` from it."""

from importlib.util import find_spec

from sagaops_engine.errors import ConfigurationError

if find_spec("django") is None:
    raise ConfigurationError("Django needs the django extra. In a checkout of sagaops, run: pip install '.[django]'")

from sagaops.integrations.django.application import DjangoApp

__all__ = ["app"]

app = DjangoApp()
