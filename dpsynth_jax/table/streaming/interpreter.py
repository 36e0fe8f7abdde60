"""Run a compiled `fit` on a spilled table, with no change to the mechanism.

The function is traced as if the table were one block long. Its equations that do not touch the
rows are compiled, stretch by stretch. The loops and branches around the rows run on the host, and
each `sum_rows` or `map_rows` becomes a pass over all blocks. Host callbacks would be shorter, but
they can deadlock when they run JAX themselves.

Every host takes the same steps. Branches, passes and results use the leader's values.
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Literal, jaxpr_as_fun

from dpsynth_jax.hosts import Hosts
from dpsynth_jax.table.streaming.passes import Pass, Spilled

_kernel = functools.lru_cache(maxsize=256)(jaxpr_as_fun)


def is_spilled(leaf: Any) -> bool:
    return isinstance(leaf, Spilled)


def _outline(leaf: Any) -> Any:
    return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) if is_spilled(leaf) else leaf


def stream(function: Any, static_argnames: Sequence[str], *arguments: Any) -> Any:
    """Call a jitted `function`, one of whose `arguments` is a table of Spilled arrays."""
    named = inspect.signature(function).bind(*arguments).arguments
    dynamic = {name: value for name, value in named.items() if name not in static_argnames}
    inputs = jax.tree.leaves(list(dynamic.values()))
    traced = function.trace(*(named | jax.tree.map(_outline, dynamic)).values())
    hosts = next(filter(is_spilled, inputs)).blocks.hosts
    results = hosts.from_leader(_evaluate(traced.jaxpr, inputs, hosts))
    return traced.out_tree.unflatten(jax.device_put(results))


def _variables(atoms: Sequence[Any]) -> list:
    return [atom for atom in atoms if not isinstance(atom, Literal)]


@functools.lru_cache(maxsize=1_024)
def _stretch(jaxpr: Any, start: int, stop: int) -> tuple[Callable[..., list], list, list]:
    """Some of the equations as one program, with the variables that it reads and writes."""
    equations = jaxpr.eqns[start:stop]
    made = dict.fromkeys(each for equation in equations for each in equation.outvars)
    read = dict.fromkeys(each for equation in equations for each in _variables(equation.invars))
    later = {each for equation in jaxpr.eqns[stop:] for each in _variables(equation.invars)}
    later.update(_variables(jaxpr.outvars))
    reads, writes = [v for v in read if v not in made], [v for v in made if v in later]
    part = jaxpr.replace(constvars=[], invars=reads, outvars=writes, eqns=equations)
    return jax.jit(jaxpr_as_fun(ClosedJaxpr(part, []))), reads, writes


def _evaluate(closed: Any, inputs: Sequence[Any], hosts: Hosts) -> list:
    jaxpr = closed.jaxpr
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *inputs], strict=True))

    def read(atom: Any) -> Any:
        value = atom.val if isinstance(atom, Literal) else values[atom]
        is_ready = isinstance(value, jax.Array | Spilled)
        return value if is_ready else np.asarray(value, atom.aval.dtype)

    def catch_up(start: int, stop: int) -> None:
        if start < stop:
            program, reads, writes = _stretch(jaxpr, start, stop)
            values.update(zip(writes, program(*map(read, reads)), strict=True))

    done = 0
    for place, equation in enumerate(jaxpr.eqns):
        if any(is_spilled(values.get(each)) for each in _variables(equation.invars)):
            catch_up(done, place)
            name, done = equation.primitive.name, place + 1
            if name not in _ON_HOST:
                raise TypeError(f"Only sum_rows and map_rows may read rows, and {name} does.")
            results = _ON_HOST[name](list(map(read, equation.invars)), hosts, **equation.params)
            values.update(zip(equation.outvars, results, strict=True))
    catch_up(done, len(jaxpr.eqns))
    return list(map(read, jaxpr.outvars))


def _call(inputs: list, hosts: Hosts, *, jaxpr: Any, name: str, **_: Any) -> list:
    if name == "summed_over_rows":
        return Pass(_kernel(jaxpr), inputs, jaxpr.out_avals).summed()
    if name == "mapped_over_rows":
        return Pass(_kernel(jaxpr), inputs, jaxpr.out_avals).mapped()
    return _evaluate(jaxpr, inputs, hosts)


def _cond(inputs: list, hosts: Hosts, *, branches: Sequence[Any], **_: Any) -> list:
    return _evaluate(branches[int(hosts.from_leader(inputs[0]))], inputs[1:], hosts)


def _while(
    inputs: list, hosts: Hosts, *, cond_nconsts: int, body_nconsts: int, **loop: Any
) -> list:
    fixed = cond_nconsts + body_nconsts
    tested, used, carry = inputs[:cond_nconsts], inputs[cond_nconsts:fixed], inputs[fixed:]
    while hosts.from_leader(_evaluate(loop["cond_jaxpr"], tested + carry, hosts)[0]):
        carry = _evaluate(loop["body_jaxpr"], used + carry, hosts)
    return carry


def _scan(
    inputs: list, hosts: Hosts, *, jaxpr: Any, length: int, reverse: bool, **rest: Any
) -> list:
    # JAX's versions describe the inputs' roles in different ways.
    n_fixed, n_carried = (
        (len(list(role)) for role in rest["ft_in"].update(inputs).unpack()[:2])
        if "ft_in" in rest
        else (rest["num_consts"], rest["num_carry"])
    )
    fixed, carry = inputs[:n_fixed], inputs[n_fixed : n_fixed + n_carried]
    direction, steps = -1 if reverse else 1, []
    for index in range(length)[::direction]:
        slices = [each[index] for each in inputs[n_fixed + n_carried :]]
        results = _evaluate(jaxpr, fixed + carry + slices, hosts)
        carry = results[:n_carried]
        steps.append(results[n_carried:])
    return carry + [jax.numpy.stack(each) for each in zip(*steps[::direction], strict=True)]


_ON_HOST: dict[str, Callable[..., list]] = {
    "jit": _call,
    "cond": _cond,
    "while": _while,
    "scan": _scan,
}
