"""`erase`, `mute`, `note` and `copy`, each with only the database."""

import pytest

from tests.cli.driving import drain, ids, send
from tests.cli.test_corrections import (
    audit as whole_audit,
    sagaops,  # noqa: F401
)

FINISH = ("placed", "paid", "packed", "shipped")


def audit():
    return [entry for entry in whole_audit() if entry[0] != "publish"]


def test_erase_previews_asks_and_leaves_an_entry_that_names_nobody(sagaops):  # noqa: F811
    send(["ann@example.com", "A2", "A3"], *FINISH)
    send("A4", "placed")
    assert "It deletes 4 rows" in " ".join(sagaops("erase ann@example.com --dry-run").out.split())
    assert "add --yes" in sagaops("erase ann@example.com", code=2).err
    assert "has not finished" in sagaops("erase A4 --yes", code=4).err
    sagaops("erase ann@example.com --yes --reason 'request 7 of ann@example.com'")
    assert audit() == [("erase", "(erased)", "request 7 of (erased)")]
    assert "was erased" in sagaops("show ann@example.com", code=None).err
    assert "erased" in sagaops("""publish placed --data '{"id": "ann@example.com"}'""").out
    sagaops("prune --older-than 0s --yes")
    sagaops("erase A2 A3 --yes")
    assert ids("list") == ["A4"] and "ann@" not in str(audit()) and "A2" not in str(audit())


@pytest.fixture
def group(sagaops):  # noqa: F811
    send(["A1", "A2"], "placed", down="charge")
    return sagaops("failures --json").json[0]["id"]


def test_a_muted_group_leaves_health_and_attention_and_stays_listed(sagaops, group):  # noqa: F811
    assert sagaops("health", code=None).code != 0
    assert "Would" in sagaops(f"mute {group} --for 4h --dry-run").out and audit() == []
    assert "is not a duration" in sagaops(f"mute {group} --for 4", code=2).err
    sagaops(f"mute {group} --for 4h --reason 'carrier down'")
    sagaops("health")
    status = sagaops("status").out
    assert "Nothing needs attention" in status and f"{group} is muted until" in status and "2 suspended" in status
    assert "muted" in sagaops("failures").out and "carrier down" in sagaops(f"failures {group}").out
    assert sagaops("status --json").json["mutes"][0]["group"] == group
    assert audit() == [("mute", f"failure group {group} (for 4 h)", "carrier down")]
    sagaops(f"mute {group} --off")
    assert sagaops("health", code=None).code != 0


def test_a_note_is_shown_with_its_instance_or_group(sagaops, group):  # noqa: F811
    assert "then its text" in sagaops("note A1", code=2).err
    sagaops("note A1 'customer called'")
    sagaops(f"note --failure {group} 'ticket 881'")
    sagaops("note --suspended --yes --reason 'night shift'")
    for command in ("show A1", "why A1"):
        assert all(f"Note: {text}" in sagaops(command).out for text in ("customer called", "ticket 881", "night shift"))
    assert [note["text"] for note in sagaops("show A2 --json").json["notes"]] == ["night shift", "ticket 881"]
    assert sagaops("list").out.count("[night shift] ") == 2
    assert [each["note"] for each in sagaops("list --suspended --json").json] == ["night shift"] * 2
    assert "ticket 881" in sagaops("failures").out and "ticket 881" in sagaops(f"failures {group}").out


def test_a_ledger_is_copied_and_goes_on_from_the_copy(sagaops, monkeypatch, tmp_path):  # noqa: F811
    send("A1", "placed", down="charge")
    assert "Would copy 1 instance" in sagaops("copy --to backup.db --dry-run").out
    assert "add --yes" in sagaops("copy --to backup.db", code=2).err and not (tmp_path / "backup.db").exists()
    assert "no folder" in sagaops("copy --to nowhere/backup.db --yes", code=None).err
    assert sagaops("copy --to backup.db --yes --read-only --json").json["counts"]["instances"] == 1
    assert "not empty" in sagaops("copy --to backup.db --yes", code=1).err and audit() == []
    monkeypatch.setenv("SAGAOPS_DB", "backup.db")
    sagaops("resume A1")
    drain()
    assert ids("list --state awaiting_payment") == ["A1"] and audit()[1][0] == "copy"
