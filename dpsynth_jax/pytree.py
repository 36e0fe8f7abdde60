"""Frozen dataclasses that JAX can trace and that a saved model can name."""

import dataclasses
from typing import Any, TypeVar, dataclass_transform

import jax

Node = TypeVar("Node")

# Loading a saved model builds these classes and no others.
REGISTRY: dict[str, type] = {}


def static(**options: Any) -> Any:
    """A field that is part of the compiled program's shape. It never holds a private value."""
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(static, dataclasses.field))
def pytree(cls: type[Node]) -> type[Node]:
    node = jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True)(cls))
    if REGISTRY.get(node.__name__, node).__module__ != node.__module__:
        raise TypeError(f"A saved model could not tell two classes named {node.__name__} apart.")
    REGISTRY[node.__name__] = node
    return node
