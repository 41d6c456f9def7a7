"""The thresholds on the way from fits to verdicts. An algorithm's own tuning constants stay beside its code."""

from dataclasses import dataclass

from bayesapprox.numerics.draws import DENSE_LIMIT

# Verdicts.

#: A distance must clear the tolerance by this many standard errors.
SURE = 3.0
#: A reference in doubt calls a fit off only beyond this many tolerances.
IN_SPITE_OF_DOUBT = 3.0
#: A fit may hold mass that such a reference has missed, if one of its sds is this many times the reference's.
WIDER = 1.5
#: As shares of the tolerance: a margin too thin to be worth narrowing, and one that is put down to noise.
THIN_MARGIN, NOISY_MARGIN = 0.1, 0.2
#: Without `max_evaluations`, a close call may multiply the reference's cost by this; and one that is likely to be
#: settled, since only noise keeps it open, by this.
CLOSE_CALL_COST, NOISY_CALL_COST = 3.0, 8.0
#: For a noisy call, and for a reference that is the answer, a first cost counts as at least this many evaluations.
LEAST_FIRST_COST = 20_000
#: A close call that would take more than this many times as many draws is too close to call.
HOPELESS_GROWTH = 10.0
#: A distance from replicates is measured on a grid, and their noise is carried through it to first order. That leaves
#: an error of about this share of the distance, which their scatter does not show.
UNSEEN_ERROR = 0.01
#: A standard error is worth a better reference above the first multiple of the part that is the fit's own, and worth
#: more of the fit's nodes below the second.
ABOVE_THE_FLOOR, NEAR_THE_FLOOR = 1.5, 3.0
#: A distance within this share of the tolerance from it is a close call.
CLOSE_CALL = 0.5
#: A reference is not refined unless its variance can be divided by this at least.
LEAST_GROWTH = 1.3
#: The reference's own error, as a share of the tolerance: what it aims at where it is the answer, and the most that
#: goes without a warning. Reaching the first may multiply its cost by `PUBLISHING_COST`.
PUBLISHED_ERROR, ROUGH_ERROR = 0.4, 0.6
PUBLISHING_COST = 6.0
#: What a lattice aims at instead.
PUBLISHED_LATTICE_ERROR = 0.15
#: Under the metric "weights", an sd counts as at most this many mean absolute deviations from the median. A Gaussian's
#: is 1.25 of them. A little mass very far away could otherwise make any fit seem close.
MOST_SD_PER_DEVIATION = 2.0
#: Where a row is off, up to this many quantities that nobody chose still get the checks that their own ok needs.
LISTED_QUANTITIES = 20
#: Draws contradict a density beyond this many standard errors. It is far out because three functions of every weight
#: are tried, some of them skewed.
CONTRADICTION_ERRORS = 5.5
#: The error of a fit's quasi-random nodes is this many times what the scatter of their parts says, and at least this
#: share of the error of independent draws.
NODE_MARGIN, LEAST_NODE_ERROR = 1.5, 0.3
#: With n draws that never met an event, its probability may still be this many in n.
UNSEEN_EVENTS = 3
#: The weighted points that must have met an event before their weights can show the error of its probability.
ENOUGH_EVENTS = 30
#: In the error of a probability, a lattice counts as this many draws.
LATTICE_DRAWS = 100_000

# Weighted points.

#: Importance weights are trusted if the Pareto shape of their tail is under the first figure. The shape ignores their
#: scale, so they are also trusted if none is more than the second figure times their mean.
MOST_PARETO_K, BOUNDED_WEIGHT = 0.6, 8.0
#: No point may hold more of the mass than this many draws of its effective sample would.
MOST_DRAWS_IN_A_POINT = 20.0
#: The least effective sample size for each point, below which chains cost less: with a gradient, and without.
LEAST_EFFICIENCY, LEAST_EFFICIENCY_WITHOUT_GRADIENT = 0.1, 0.05
#: Weighted points have missed some mass if tempered sampling surely finds a log integral that is greater by this.
MISSED_LOG_MASS = 0.05
#: Lattices are refined until the logs of their integrals agree to this.
LATTICE_AGREEMENT = 5e-4
#: A lattice has missed some mass if a profile has found this share of it outside.
BEYOND_THE_LATTICE = 1e-6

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
#: The share of transitions that may diverge. A place that cannot be entered holds about that share of the mass.
MOST_DIVERGENT = 1e-3
#: A chain that stays put in more of its transitions than this is stuck. A healthy one does so in a few per cent.
MOST_STAYED = 0.5
#: Below this E-BFMI the energy mixes poorly (Betancourt 2016), unless a long run has given it this ESS all the same.
LEAST_BFMI, ENOUGH_ENERGIES = 0.3, 400

# Hierarchies.

#: A hyperparameter's tails must be followed this many nats down, or a general search takes over.
LATENT_TAIL = 6.0
#: A proposal covers a second peak of the hyperparameters if it falls short of its height by no more nats than this.
COVERED_PEAK = 1.5
#: The least effective sample size for each weighted point of a latent field, below which chains cost less.
LEAST_LATENT_EFFICIENCY = 0.15
#: Where the others account for more than this variance in one whitened coordinate's slope, NUTS costs less.
MOST_DEPENDENCE = 0.5
#: The evaluations within which chains on a latent field must have mixed, before NUTS takes over.
LATENT_TRIAL_BUDGET = 400_000
#: The share of sweeps in which chains must move their hyperparameters.
LEAST_LATENT_MOVES = 0.15
#: A chain is stuck if one stay in the same place makes up more than this share of all the draws.
MOST_DRAWS_IN_A_STAY = 0.003
#: Chance alone can keep a chain in one place for this many sweeps.
BRIEF_STAY = 40

# Mass.

#: A mode with less than this share of the mass changes no verdict.
HEAVY_SHARE = 1e-4
#: A place with less than this share, by a rough estimate, gets neither an exact climb nor a part of any proposal.
NEGLIGIBLE_SHARE = 1e-7
#: Nothing is followed more nats than this below the mode: a level stretch there would need 10⁴³ sds to matter.
DEPTH = 100.0
#: Modes are copies of each other if they differ by less than this many sds in all that is judged.
SAME_MODE = 0.1
#: Mass that is far from every mode matters, however little it is, if it moves a weight's mean by this many sds.
FAR_MASS_SHIFT = 0.02
#: Chains have too few draws of such mass if that leaves the mean uncertain by this many sds.
MOST_FAR_MASS_ERROR = 0.04
#: Among more modes than this, the search gives up listing them.
MOST_MODES = 96
#: The most points of a grid over a level region, where a batch is cheap and where it is not. A larger one is a doubt.
MOST_CELLS, MOST_SLOW_CELLS = 300_000, 40_000

# The search for modes, and the probes of the tails.

#: Within this many sds of a mode, its own Gaussian stands for the density.
NEAR_A_MODE = 4.5
#: In nats: a dip that trajectories seldom cross, and the depth at which a slice is outside the posterior's bulk.
VALLEY, BULK = 5.0, 12.0
#: Places within the first of these many sds of a mode are that mode. No climb is started within the second.
AT_A_MODE, BESIDE_A_MODE = 0.3, 1.0
#: A climb stops within this many sds of a known mode, if its fall is that of the mode's Gaussian to within this share.
ON_A_SLOPE, SLOPE_MISFIT = 3.0, 0.2
#: A climb is of no interest if it ends more nats below the heaviest mode than a base, plus so many for each weight.
STRANDED, STRANDED_PER_WEIGHT = 40.0, 5.0
#: The posterior is rugged if more than this share of the climbs end so.
MOST_STRANDED = 1 / 8
#: Where profiles can tell whether a plateau ends, one that a climb finds is a doubt only within this many nats.
SHALLOW_PLATEAU = 10.0
#: Among more than `FEW` weights, the search gives up listing modes once this share of its climbs reach a new one.
MOST_NEW_MODES = 0.4
#: A thorough search among few weights looks at so many points of the wide region, and climbs from the most promising.
#: The second figure is for a rugged posterior whose batches are cheap.
SCREENED, SCREENED_IN_BATCHES = 1024, 4096
#: A peak of a scan must stand this many nats above the valley beside it, or it may be noise.
PROMINENCE = 0.3
#: A peak stands out of a level stretch if that is this many nats down, and its depth grows by less than this share
#: while the distance triples.
LEVEL_DEPTH, LEVEL_GROWTH = 3.0, 0.05
#: A weight is followed to this many times its size. Much further out, rounding in the user's function takes over.
HORIZON = 1e12
#: A tail does not fall off if a stretch further out holds as much as the last, to within this many nats.
LEAST_FALL = 0.01
#: Directions in which the density falls slowly are sought this many sds from the mode. A Gaussian has there fallen
#: twice as far as `DEPTH`.
FAR_FIELD = 20.0
#: The most tails of each kind that are followed for looking suspect.
SUSPECT_TAILS = 4

# Numbers of weights. They change the effort, and never which evidence counts.

#: Up to the first, a lattice is cheaper than any sample. Up to the second, it is cheaper than chains.
PLANE, TINY = 2, 3
#: Up to here, every weight is profiled, and even a hundred modes can be listed.
FEW = 10
#: Up to here, a Hessian at every step is affordable: for Newton's method, for profiles, and in tempered sampling.
MODERATE = 100
#: Up to here, a few d × d arrays are: for independent proposals, and to take the funnels out of a hierarchy.
MANY = DENSE_LIMIT
#: Up to here, importance sampling is tried about a single mode.
MOST_FOR_IMPORTANCE = 2 * MANY


@dataclass(frozen=True)
class Effort:
    """How hard a reference works. The search ends after `patience` climbs in a row have found nothing new."""

    patience: int
    ess: int


#: The first is enough for an off, and the second is what an ok needs. With over `MODERATE` weights, or on a latent
#: field, an ok starts from the first effective sample size, and more is added only if the verdict is still open.
STANDARD, THOROUGH = Effort(patience=16, ess=1000), Effort(patience=32, ess=4000)
#: Where every call counts, the search before an off has this patience, and follows only the tails that look suspect.
BRIEF_PATIENCE = 8
#: The gradients that one climb or one profile may take in a method's own checks: a base, and more for each weight.
QUICK_LOOK, QUICK_LOOK_PER_WEIGHT = 600, 60
#: The evaluations after which walkers that mix at all have shown it.
TRIAL_BUDGET = 60_000
#: The effective sample size times the weights, beyond which a reference is not refined, for the sake of memory.
MOST_NUMBERS = 2e7
#: A reference's evaluations without `max_evaluations`: where they come cheaply or with gradients, and otherwise.
BUDGET, SLOW_BUDGET = 2_000_000, 500_000
