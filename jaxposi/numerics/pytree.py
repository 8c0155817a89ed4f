"""The base class of priors, rules and results."""

import dataclasses
import textwrap
from typing import Any, ClassVar, Self, dataclass_transform

import jax
import numpy as np


def static(**options: Any) -> Any:
    """A field that is part of the tree's structure: hashable, and never traced."""
    return dataclasses.field(metadata={"static": True}, **options)


def is_readable(value: Any) -> bool:
    """Whether this is an array whose values are known, and all on this machine."""
    if isinstance(value, jax.Array):
        return not isinstance(value, jax.core.Tracer) and value.is_fully_addressable
    return isinstance(value, np.ndarray | np.generic)


def calls_jax(tree: Any) -> bool:
    """Whether any part of the tree has methods that NumPy alone cannot run."""

    def is_marked(node: Any) -> bool:
        return isinstance(node, Pytree) and node.calls_jax

    return any(map(is_marked, jax.tree.leaves(tree, is_leaf=is_marked)))


def _show(value: Any) -> str:
    if not is_readable(value) or (isinstance(value, jax.Array) and value.size > 1000):
        return repr(value)
    digits: Any = {"float_kind": "{:.6g}".format}
    return np.array2string(np.asarray(value), separator=", ", threshold=30, formatter=digits)


@dataclass_transform(frozen_default=True, field_specifiers=(static, dataclasses.field))
class Pytree:
    """Makes each subclass a frozen dataclass that JAX can flatten.

    JAX rebuilds trees around tracers, gradients and placeholders, so rebuilding skips
    `__post_init__` and the checks in it.
    """

    # Whether its methods may call JAX even on NumPy input. Any class from outside the library may.
    calls_jax: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        if not cls.__module__.startswith("jaxposi."):
            cls.calls_jax = True
        fields = dataclasses.fields(dataclasses.dataclass(frozen=True, eq=False, repr=False)(cls))  # type: ignore[arg-type]
        fixed = [field.name for field in fields if field.metadata.get("static")]
        leaves = [field.name for field in fields if field.name not in fixed]

        def flatten(tree: Pytree) -> tuple[list[Any], tuple[Any, ...]]:
            read = tree.__getattribute__
            return list(map(read, leaves)), tuple(map(read, fixed))

        def flatten_with_keys(tree: Pytree) -> tuple[list[Any], tuple[Any, ...]]:
            children, structure = flatten(tree)
            return list(zip(map(jax.tree_util.GetAttrKey, leaves), children, strict=True)), structure

        def unflatten(structure: tuple[Any, ...], children: Any) -> Pytree:
            tree = object.__new__(cls)
            vars(tree).update(zip(fixed + leaves, (*structure, *children), strict=True))
            return tree

        jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)

    def _shown(self) -> dict[str, Any]:
        """The fields to print. An option that is off is left out."""
        fields = sorted(dataclasses.fields(self), key=lambda field: bool(field.kw_only))  # type: ignore[arg-type]
        values = {field.name: getattr(self, field.name) for field in fields}
        return {name: value for name, value in values.items() if value is not None and value is not False}

    def __repr__(self) -> str:
        parts = [f"{name}={_show(value)}" for name, value in self._shown().items()]
        if sum(len(part) + 2 for part in parts) < 90:
            return f"{type(self).__name__}({', '.join(parts)})"
        lines = textwrap.indent("".join(f"{part},\n" for part in parts), "    ")
        return f"{type(self).__name__}(\n{lines})"

    def _set(self, **values: Any) -> None:
        """Store checked values while the object is being built."""
        vars(self).update(values)

    def _replace(self, **values: Any) -> Self:
        """A copy with other values in some fields, which are not checked."""
        tree = object.__new__(type(self))
        tree._set(**vars(self) | values)
        return tree
