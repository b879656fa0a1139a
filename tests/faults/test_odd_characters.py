"""NUL, which PostgreSQL cannot hold, and a lone surrogate, which neither database can."""

import pytest

from sagaops import InputError, Saga, start_with

ESCAPES = {"\0": r"\x00", "\ud800": r"\ud800"}


class Note(Saga):
    correlate_by, finish_with = "id", "kept"

    @start_with("written")
    def keep(self, payload):
        text = f"a{chr(payload['code'])}b"
        if payload["into"] == "reason":
            self.fail(text)
        self.context["text"] = text


def test_an_id_is_refused_a_context_fails_its_step_and_a_reason_is_escaped(make_app):
    app = make_app(Note)
    for character, escape in ESCAPES.items():
        code = ord(character)
        with pytest.raises(InputError, match=r"payload\.id"):
            app.publish("written", {"id": f"a{character}b"})
        with pytest.raises(InputError, match=r"event_id.*NUL or a lone surrogate"):
            app.publish("written", {"id": "a"}, event_id=f"a{character}b")
        app.publish_many(
            ("written", {"id": f"{into}-{code}", "into": into, "code": code}) for into in ("context", "reason")
        )
        app.drain()
        (row,) = app.operator.find(f"context-{code}").history()
        assert (row.status, row.attempts, "context.text" in row.error) == ("failed", 1, True)
        assert app.operator.find(f"reason-{code}").reason == f"a{escape}b"
    assert app.instances().count() == 2 * len(ESCAPES)
