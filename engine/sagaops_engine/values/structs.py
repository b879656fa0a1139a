"""Makes assignments to the structs that every step changes as quick as those to an ordinary object's slots."""

from typing import TypeVar

from msgspec import Struct

Class = TypeVar("Class", bound=type[Struct])


def plain_assignment(cls: Class) -> Class:
    """For a struct with `gc=False`.

    msgspec hooks each assignment for the garbage collector's sake, which keeps the interpreter from optimising it. It
    installs that hook over any that the class's body has, so it can only be replaced afterwards.
    """
    assert not (cls.__struct_config__.gc or cls.__struct_config__.frozen)
    for name in ("__setattr__", "__delattr__"):
        setattr(cls, name, getattr(object, name))
    return cls
