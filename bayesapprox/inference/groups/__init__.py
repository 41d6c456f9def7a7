"""Inference where there are groups: the effects integrated out by Laplace's method, or sampled exactly."""

from bayesapprox.core.density import Density
from bayesapprox.core.errors import NotApplicable
from bayesapprox.core.wording import either
from bayesapprox.models.groups import Grouped
from bayesapprox.posteriors.predicts import Predicts


def groups_of(density: Density) -> Grouped | None:
    """The architecture that holds its groups, if it has any."""
    declared = density.declared
    architecture = getattr(declared.model, "architecture", None) if isinstance(declared, Predicts) else None
    return architecture if isinstance(architecture, Grouped) else None


def has_groups(density: Density) -> bool:
    return groups_of(density) is not None


def refuse_ensembles(density: Density) -> None:
    if has_groups(density):
        raise NotApplicable(
            "With groups, the effects and their sd form a funnel in many dimensions, along which emcee's walkers "
            "crawl. Use nuts, or the comparison's reference, which is exact"
            + either("; or insist, with Emcee(max_evaluations=…).", ".")
        )


def refuse_joint_mode(density: Density) -> None:
    """For a method that expands about the mode of all the weights."""
    if has_groups(density):
        raise NotApplicable(
            "With groups, the joint mode of the effects and their sd lies far from the posterior's mass, so an "
            "expansion about it is of no use. The method marginal-laplace integrates the effects out first."
        )
