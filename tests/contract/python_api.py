"""Describes the public Python API by what a program can reach, whatever its classes are called."""

import dataclasses
import enum
import inspect
import typing

_SCALARS = (str, int, float, bool, type(None))


def _own_classes(hint):
    """The classes of opdoctor in a type such as `Fact[tuple[Toolkit, ...]] | None`."""
    kind = typing.get_origin(hint) or hint
    if isinstance(kind, type) and kind.__module__.startswith("opdoctor"):
        yield kind
    for argument in typing.get_args(hint):
        yield from _own_classes(argument)


def attributes_under(path, kind):
    """Maps each way to an object, such as `Report.plan.steps`, to its public attributes."""
    found = {path: {name for name in dir(kind) if not name.startswith("_")}}
    if issubclass(kind, enum.Enum):
        found[path] |= {"name", "value"}
    if dataclasses.is_dataclass(kind):
        for name, hint in typing.get_type_hints(kind).items():
            found[path].add(name)
            for inner in _own_classes(hint):
                for place, names in attributes_under(f"{path}.{name}", inner).items():
                    found.setdefault(place, set()).update(names)
    return found


def parameters_of(function):
    """Each parameter as its name, whether it can be given by position, and its default."""

    def default(parameter):
        if parameter.default is parameter.empty:
            return "required"
        is_plain = isinstance(parameter.default, (*_SCALARS, tuple))
        return repr(parameter.default) if is_plain else "optional"

    return [
        [each.name, "keyword" if each.kind is each.KEYWORD_ONLY else "position", default(each)]
        for each in inspect.signature(function).parameters.values()
    ]
