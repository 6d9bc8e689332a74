"""Node weights and walks: the declarations from which both the Cypher queries and the matrices are derived."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from graphrec.errors import InputError


@dataclass(frozen=True)
class Bounds:
    """The inclusive range of a numeric parameter."""

    low: float
    high: float
    is_integer: bool = False

    def parse_value(self, key: str, text: str) -> float:
        with suppress(ValueError):
            value = float(text)
            if self.low <= value <= self.high and (value.is_integer() or not self.is_integer):
                return value
        type_name = "an integer" if self.is_integer else "a number"
        raise InputError(f"{key} must be {type_name} in [{self.low:g}, {self.high:g}]; got {text!r}.")


@dataclass(frozen=True)
class Parameter:
    """An exponent that the method spec sets. Arithmetic on it gives slope · name + offset.

    Args:
        name: The key in the method's string, such as `beta` in `hnbi:beta=-0.5`.
        slope: The coefficient of the value.
        offset: The constant term.

    Example:
        >>> 1 - graphrec.Parameter("beta")
        Parameter(name='beta', slope=-1, offset=1)
    """

    name: str
    slope: float = 1
    offset: float = 0

    def __mul__(self, factor: float) -> Parameter:
        return Parameter(self.name, self.slope * factor, self.offset * factor)

    def __add__(self, term: float) -> Parameter:
        return Parameter(self.name, self.slope, self.offset + term)

    def __neg__(self) -> Parameter:
        return self * -1

    def __sub__(self, term: float) -> Parameter:
        return self + -term

    def __rsub__(self, term: float) -> Parameter:
        return -self + term

    __radd__, __rmul__ = __add__, __mul__


Exponent = Parameter | float


def evaluate_exponent(exponent: Exponent, values: Mapping[str, float]) -> float:
    if isinstance(exponent, Parameter):
        return exponent.slope * values[exponent.name] + exponent.offset
    return exponent


def format_exponent(exponent: Exponent, prefix: str = "") -> str:
    """Return `exponent` as an expression that can follow `^`, with `prefix` before a parameter's name."""
    if not isinstance(exponent, Parameter):
        return repr(exponent) if exponent >= 0 else f"({exponent!r})"
    name = prefix + exponent.name
    if exponent.slope == 1:
        term = name
    elif exponent.slope == -1:
        term = f"-{name}"
    else:
        term = f"{exponent.slope!r} * {name}"
    if exponent.offset:
        return f"({term} {'+' if exponent.offset > 0 else '-'} {abs(exponent.offset)!r})"
    return name if term == name else f"({term})"


@dataclass(frozen=True)
class Weight:
    """The weight of a node: k^degree · e^expertise for a user, and k^degree · Z^expertise for an item.

    Args:
        degree: The exponent of the node's degree, a number or a `Parameter`.
        expertise: The exponent of a user's expertise e, or of Z, the sum of e over an item's users.

    Example:
        >>> graphrec.Weight(-1, graphrec.Parameter("lambda")).formula("e")
        'k^(-1) * e^lambda'
    """

    degree: Exponent = 0
    expertise: Exponent = 0

    def formula(self, expertise: str) -> str:
        factors = [
            f"{base}^{format_exponent(power)}"
            for base, power in (("k", self.degree), (expertise, self.expertise))
            if power
        ]
        return " * ".join(factors) or "1"


@dataclass(frozen=True)
class Walk:
    """One diffusion round, W: score(i) = target(i) · Σ_v a_vi · relay(v) · Σ_j a_vj · source(j) · x_j.

    Args:
        source: The weight of an item j of the history.
        relay: The weight of a user v that relays the mass.
        target: The weight of the item i that receives it.
        expertise: The measure that the weights' second exponents apply to, such as "sim2".
        conserving: Also divide each relay by the sum of the target weights of its own items.
        second_round: A parameter α, which makes the scores (W + α·W²) x.
        shape: Makes the scores a polynomial in W of that shape, as in the method `filter`.

    Example:
        >>> share = graphrec.Weight(degree=-1)
        >>> mass_diffusion = graphrec.Walk(source=share, relay=share)
        >>> mass_diffusion.target.formula("Z")
        '1'
    """

    source: Weight = Weight()
    relay: Weight = Weight()
    target: Weight = Weight()
    expertise: str | None = None
    conserving: bool = False
    second_round: Parameter | None = None
    shape: str | None = None

    @property
    def exponents(self) -> list[Exponent]:
        return [power for node in (self.source, self.relay, self.target) for power in (node.degree, node.expertise)]
