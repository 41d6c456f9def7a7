"""What to change in a table's model when one of its checks fails."""

from bayesapprox.core.density import Density
from bayesapprox.core.wording import option
from bayesapprox.tables.posterior import TablePosterior


def remedy(kind: str, posterior: Density) -> str:
    """For a `Misfit` of this kind. It is empty for a model of the user's own."""
    if not isinstance(posterior, TablePosterior) or posterior.family is None:
        return ""
    family = posterior.family
    formula = option("formula")
    if kind == "calibration":
        return f"Give {formula} a curve, a log or an interaction, as in 'poly(x, 2) + log(z) + a:b'."
    if family.task == "regression":
        changes = [f"leaving out {option('noise')}"] * (kind != "coverage" and "noise" not in posterior.names)
        changes += [f"{option('model', 'student-t')} if a few rows stray far"] * (family.name != "student-t")
        if not posterior.encoding.target.log:
            changes.append(f"'log(y) ~ …' in {formula} if the scatter grows with y")
        return f"Try {', or '.join(changes)}." if changes else ""
    if kind == "underdispersed":
        capped = f"If each count has a largest possible value, name that column with {option('trials')}."
        return "" if family.takes("trials") or family.task != "counts" else capped
    if family.name == "poisson":
        return f"Try {option('model', 'negative-binomial')}."
    if posterior.encoding.groups:
        return "Look for an input or a grouping that is missing."
    return (
        f"Look for an input that is missing, or give {formula} a term such as '(1 | g)' for rows that belong together."
    )
