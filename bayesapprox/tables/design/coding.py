"""Which levels of a category take part in each of a formula's products: all of them, or all but the first."""

import re
from collections.abc import Sequence

import pandas as pd

Term = tuple[tuple[int, slice], ...]
"""A product of factors: each one's position, and which of its columns take part."""

_PARTS = {"": slice(None), "first": slice(1), "rest": slice(1, None)}


def coded(products: Sequence[tuple[int, ...]], is_category: Sequence[bool], intercept: bool) -> list[Term]:
    """Terms that span what R's `model.matrix` does, with no column that the formula alone makes redundant.

    `products` holds the positions of each one's factors, and the shorter ones come first.
    """
    import formulaic

    listed = _with_margins(products, is_category, intercept)
    texts = ["1"] * intercept + [":".join(f"f{i}" for i in product) for product in listed]
    # Two levels are enough to learn whether a category keeps its first level in each term.
    kinds = [pd.Categorical(["first", "rest"]) if flag else [1.0, 2.0] for flag in is_category]
    sample = pd.DataFrame({f"f{i}": kind for i, kind in enumerate(kinds)}, index=range(2))
    spec = formulaic.Formula(texts, _ordering="none").get_model_matrix(sample, context={}).model_spec
    written = set(products)
    terms = zip(listed, spec.structure[intercept:], strict=True)
    return [_term(name) for product, term in terms if product in written for name in term.columns if _term(name)]


def _with_margins(
    products: Sequence[tuple[int, ...]], is_category: Sequence[bool], intercept: bool
) -> list[tuple[int, ...]]:
    """The products, each after those of its margins that R takes to be in the model already.

    R leaves out a category's first level wherever the rest of the product lies inside an earlier one. So in
    `x:z + x:g` it takes x to be there, and formulaic must be told the same. Without an intercept, the first category
    keeps all its levels.
    """
    listed: dict[frozenset[int], tuple[int, ...]] = {}
    earlier: list[frozenset[int]] = []
    for product in products:
        for category in (i for i in product if is_category[i]):
            margin = frozenset(product) - {category}
            if intercept and margin and margin not in listed and any(margin <= other for other in earlier):
                listed[margin] = tuple(sorted(margin))
            intercept = True
        earlier.append(frozenset(product))
        listed[frozenset(product)] = product
    return list(listed.values())


def _term(name: str) -> Term:
    """From formulaic's name for a column, such as "f0:f1[T.rest]"."""
    return tuple((int(i), _PARTS[level]) for i, level in re.findall(r"f(\d+)(?:\[(?:T\.)?(\w+)\])?", name))
