"""Kubernetes's Quantity, read exactly."""

import re
from decimal import ROUND_UP, Context, Decimal

from listener.model.resources import Amount, plain

_FORM = re.compile(r"([+-]?)([0-9]*)(?:\.([0-9]*))?(?:([KMGTPE]i)|([numkMGTPE])|[eE]([+-]?[0-9]{1,5}))?")
_EXPONENTS = {"n": -9, "u": -6, "m": -3, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_NANO = Decimal("1e-9")
_BINARY_CAP = Decimal(2**63 - 1)
# Kubernetes bounds neither a quantity's digits nor its size, but no real one comes near these.
_LONGEST = 100
_LARGEST = Decimal("1e100")
_EXACT = Context(prec=3 * _LONGEST)


def quantity(value: object) -> Amount | None:
    """From a string or a number; None if it is no quantity."""
    text = str(value).strip() if isinstance(value, str | int | float) else ""
    match = _FORM.fullmatch(text) if 0 < len(text) <= _LONGEST else None
    if match is None:
        return None
    sign, whole, fraction, binary, metric, exponent = match.groups()
    size = Decimal(f"0{whole}.{fraction or 0}e{exponent or _EXPONENTS.get(metric, 0)}")
    if binary:
        size = min(_EXACT.multiply(size, 1024 ** ("KMGTPE".index(binary[0]) + 1)), _BINARY_CAP)
    if size > _LARGEST:
        return None
    size = size.quantize(_NANO, ROUND_UP, _EXACT)
    return plain(size.copy_negate() if sign == "-" else size)
