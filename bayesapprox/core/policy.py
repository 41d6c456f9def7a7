"""The thresholds on the way from fits to verdicts. An algorithm's own tuning constants stay beside its code."""

from dataclasses import dataclass

from bayesapprox.numerics.draws import DENSE_LIMIT

# Verdicts.

#: A distance must clear the tolerance by this many standard errors.
SURE = 3.0
#: A reference in doubt calls a fit off only beyond this many tolerances.
IN_SPITE_OF_DOUBT = 3.0
#: As shares of the tolerance: a margin too thin to be worth narrowing, and one that is put down to noise.
THIN_MARGIN, NOISY_MARGIN = 0.1, 0.2
#: Without `max_evaluations`, a close call may multiply the reference's cost by this; and one that is likely to be
#: settled, since only noise keeps it open, by this.
CLOSE_CALL_COST, NOISY_CALL_COST = 3.0, 8.0

# Mixing.

#: A sampled reference is this many independent runs, whose scatter is its error.
REPLICATES = 8
#: A method's chains have not mixed above this R-hat (Vehtari et al. 2021).
R_HAT_LIMIT = 1.01
#: A reference runs until its R-hat is below this. At its least ESS, chance puts the largest of many above 1.01.
REFERENCE_R_HAT = 1.02
#: The scatter of the replicates covers milder disagreement than this, but not chains that have barely met.
UNMIXED_R_HAT, UNMIXED_ESS = 1.03, 600
#: The same for a reference that the user gave, which nothing can extend.
GIVEN_R_HAT, GIVEN_ESS = 1.05, 100
#: Chains that disagree this much on the log density itself are not in the same region.
LOST_R_HAT = 1.1

# Mass.

#: A mode with less than this share of the mass changes no verdict.
HEAVY_SHARE = 1e-4
#: Nothing is followed more nats than this below the mode: a level stretch there would need 10⁴³ sds to matter.
DEPTH = 100.0

# Numbers of weights. They change the effort, and never which evidence counts.

#: Up to here, a lattice is cheaper than sampling.
TINY = 3
#: Up to here, every weight is profiled, and even a hundred modes can be listed.
FEW = 10
#: Up to here, a Hessian at every step is affordable: for Newton's method, for profiles, and in tempered sampling.
MODERATE = 100
#: Up to here, a few d × d arrays are: for independent proposals, and to take the funnels out of a hierarchy.
MANY = DENSE_LIMIT


@dataclass(frozen=True)
class Effort:
    """How hard a reference works. The search ends after `patience` climbs in a row have found nothing new."""

    patience: int
    ess: int


#: Enough for an off, and for a posterior that can be used; and the least on which a row is called ok.
STANDARD, THOROUGH = Effort(patience=16, ess=1000), Effort(patience=32, ess=4000)
#: Where every call counts, the search before an off has this patience, and follows only the tails that look suspect.
BRIEF_PATIENCE = 8
#: The gradients that one climb or one profile may take in a method's own checks: a base, and more for each weight.
QUICK_LOOK, QUICK_LOOK_PER_WEIGHT = 600, 60
#: A reference's evaluations without `max_evaluations`: where they come cheaply or with gradients, and otherwise.
BUDGET, SLOW_BUDGET = 2_000_000, 500_000
