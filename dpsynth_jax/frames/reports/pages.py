"""One HTML file, with no script and no outside resource. The templates escape all text."""

import abc
import functools
import math
import os
from typing import Any, ClassVar

from dpsynth_jax import __version__
from dpsynth_jax.atomic import atomic_write


def percent(share: float) -> str:
    if math.isnan(share):
        return "n/a"
    return "<0.1%" if 0 < share < 0.0005 else f"{share:.1%}".replace(".0%", "%")


def figure(value: float) -> str:
    if math.isnan(value):
        return "n/a"
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e9 else f"{value:.3g}"


def counted(n: int, noun: str) -> str:
    return f"{n:,} {noun}" + "s" * (n != 1)


@functools.cache
def _templates() -> Any:
    import jinja2

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"percent": percent, "figure": figure, "counted": counted}
    return templates


class Page(abc.ABC):
    template: ClassVar[str]
    confidential: ClassVar[bool]

    @abc.abstractmethod
    def _content(self) -> dict[str, Any]:
        """What the template shows."""

    def _fill(self, whole: bool) -> str:
        template = _templates().get_template(self.template)
        return template.render(self._content(), whole=whole, version=__version__)

    def to_html(self) -> str:
        return self._fill(whole=True)

    def _repr_html_(self) -> str:
        return self._fill(whole=False)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the page, whole or not at all. Only its owner may read a confidential one."""
        with atomic_write(path) as draft:
            if self.confidential:
                draft.chmod(0o600)
            draft.write_text(self.to_html(), encoding="utf-8", errors="replace")
