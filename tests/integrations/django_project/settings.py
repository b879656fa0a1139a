"""A hotel's project. The test that runs it gives `DATABASES` and `SAGAOPS` as JSON in the environment."""

import json
import os

SECRET_KEY = "for tests"
ALLOWED_HOSTS = ["*"]
ROOT_URLCONF = "hotel.views"
INSTALLED_APPS = ["django.contrib.contenttypes", "hotel", "sagaops.integrations.django"]
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
DATABASES = json.loads(os.environ["HOTEL_DATABASES"])
SAGAOPS = json.loads(os.environ.get("HOTEL_SAGAOPS", "{}"))
