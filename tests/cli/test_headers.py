"""Headers on the command line."""

import json
from pathlib import Path

from tests.cli.driving import sagaops


def stored_headers():
    return [row["headers"] for row in json.loads(sagaops("events", "--json").out)]


def test_a_header_is_stored_shown_masked_and_kept_by_an_export(ledger, tmp_path):
    sagaops("publish", "unheard", "--header", "tenant=a=b", "--header", "Authorization=Basic c2VjcmV0")
    assert stored_headers() == [{"tenant": "a=b", "Authorization": "***masked***"}]
    shown = sagaops("events", "--row", "1").out
    assert "a=b" in shown and "c2VjcmV0" not in shown
    Path("export.jsonl").write_text(sagaops("events", "--format", "jsonl", "--reveal").out)
    sagaops("publish", "--file", "export.jsonl")
    assert stored_headers() == [{"tenant": "a=b", "Authorization": "***masked***"}] * 2


def test_a_header_without_a_value_or_given_twice_is_refused(ledger):
    assert "NAME=VALUE" in sagaops("publish", "unheard", "--header", "tenant", code=2).err
    assert "twice" in sagaops("publish", "unheard", "--header", "a=1", "--header", "a=2", code=2).err
    assert stored_headers() == []
