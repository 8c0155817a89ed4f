"""Griffe extensions for the API page."""

import inspect
import re

import griffe

from jaxposi import Prior, Rule
from jaxposi.inference.kernel.integrators import Integrator
from jaxposi.model.column_rules import ColumnRule

BARE_DOCTEST = re.compile(r"^>>> .*(\n.+)*", re.MULTILINE)


class FencedDoctests(griffe.Extension):
    """Shows a doctest as code even without an `Examples:` heading."""

    def on_instance(self, *, obj: griffe.Object, **_: object) -> None:
        if obj.docstring:
            obj.docstring.value = BARE_DOCTEST.sub(r"```pycon\n\g<0>\n```", obj.docstring.value)


class PytreeConstructors(griffe.Extension):
    """Adds the constructors that pytrees get at run time, which reading the source cannot see."""

    def on_class_members(self, *, cls: griffe.Class, **_: object) -> None:
        real = griffe.dynamic_import(cls.path)
        if issubclass(real, Prior | Rule | ColumnRule | Integrator):
            parameters = [
                griffe.Parameter(
                    name,
                    kind=griffe.ParameterKind[parameter.kind.name.lower()],
                    default=None if parameter.default is parameter.empty else repr(parameter.default),
                )
                for name, parameter in inspect.signature(real.__init__).parameters.items()
            ]
            cls.set_member("__init__", griffe.Function("__init__", parameters=griffe.Parameters(*parameters)))
