import inspect
from collections import Counter
from typing import get_args, get_type_hints

import pytest
from msgspec import Struct
from msgspec.structs import fields

import sagaops
from sagaops import Action, InputError, Operator
from sagaops.presenting.actions import ACTION_TEXTS
from sagaops.tui import keys
from sagaops.tui.acting.verbs import VERBS
from sagaops.tui.views.catalog import VIEWS
from sagaops_engine.operating.actions.base import SagaAction
from sagaops_engine.operating.actions.registry import ACTIONS, ActionName
from tests.operating.shop import send


@pytest.mark.parametrize("name", ACTIONS)
def test_an_action_is_complete_and_its_command_takes_what_it_applies_to(name):
    assert name in get_args(ActionName)
    assert not inspect.isabstract(ACTIONS[name])
    assert ACTION_TEXTS[name].on_saga == issubclass(ACTIONS[name], SagaAction)


@pytest.mark.parametrize("view", VIEWS.values())
def test_no_key_has_two_meanings_in_a_view(view):
    bound = [binding.key.split(",") for binding in keys.bindings((keys.FIND, *keys.EVERYWHERE, *view.KEYS))]
    pressed = Counter([*(key for names in bound for key in names), *(verb.key for verb in VERBS.values())])
    assert [key for key, count in pressed.items() if count > 1] == []


def test_an_action_refuses_an_option_of_another():
    with pytest.raises(InputError, match="cancel takes no payload"):
        Action("cancel", payload={})


def test_an_action_refuses_the_wrong_kind_of_target_and_changes_nothing(app, operator):
    send(app, 42, "placed")
    with pytest.raises(InputError, match="pause is for a whole saga"):
        operator.find(42).act(Action("pause"))
    with pytest.raises(InputError, match="pause is for a whole saga"):
        operator.instances().preview("pause")
    with pytest.raises(InputError, match="cancel is for instances or rows"):
        operator.act(Action("cancel"), "Order")
    assert operator.audit().items == []


def test_sagaops_exports_every_type_that_the_operator_api_returns():
    found, pending = set(), [Operator]
    while pending:
        each = pending.pop()
        pending += get_args(each)
        if inspect.isclass(each) and each.__module__.startswith("sagaops_engine.operating") and each not in found:
            found.add(each)
            for name, member in inspect.getmembers(each, inspect.isfunction):
                pending += [] if name.startswith("_") else [get_type_hints(member).get("return")]
            pending += [field.type for field in fields(each)] if issubclass(each, Struct) else []
    assert len(found) > 40 and {each.__name__ for each in found} - set(sagaops.__all__) == set()
