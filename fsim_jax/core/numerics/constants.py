"""The statistical constants of the default fit, each with its reason. All else is chosen on held-out error."""

# Holding out

FOLDS = 5
"""Refits of the curved index. Fewer would handicap it against the line, which loses only one group at a time."""
MARGIN = 0.5
"""The standard errors by which a richer model must win, so that a tie goes to the simpler."""
CURVE_MARGIN = 0.25
"""The same for a curve against the line: lower, as its refits lack a fifth of the rows. Few rows raise it."""
BEYOND_DOUBT = 3.0
"""The standard errors past which a gain needs no refits, after the most that overfitting could explain."""
SIGNAL = 1.5
"""The standard errors by which a fit must beat a constant, or fewer indices: noise seldom does, when held out."""
LOSS_CUT_OFF = 4.0
"""In standard deviations of all held-out errors: past this one row's loss grows linearly, so it cannot decide."""
SMALL_SAMPLE = 2048
"""Past this many rows a fit barely overfits: its search runs on a subsample, and nothing is refitted."""

# The line

FINEST_GRID = 1024
"""The line's points on a curve. Neighbours are pooled down to this, as time grows with its cube."""
PENALTIES = (1e-11, 1e3, 43)
"""As shares of the kernel's trace. Precise spectra want the least, and the greatest stands for a constant."""
LIKELIHOOD_SHARE = 0.6
"""Of a ridge's criterion; the rest is its held-out error, which alone picks noise among hundreds of candidates."""
PLAIN_RIDGE_ODDS = 4.0
"""The two plain ridges stand against sixteen priors that resemble each other, so each counts as several."""
BLEND_RESAMPLES = 20
"""Halves of the groups that the blend is fitted to. Each row is judged by the blends that did not see it."""

# Replicates

LEVEL_SHARE = 1 / 6
"""A response that this share of the rows have is a level, such as a count or a zero, and not one sample's."""
ALIKE_RANK = 0.3
"""Rows with one response are replicates if under this share of the other curves lie nearer. By chance half do."""
NEIGHBOURHOOD, CLOSE_DISTANCE = 16, 0.2
"""A curve within this share of the distance to that neighbour is a replicate. In 5 dimensions 0.5% are by chance."""

# Blunders, outliers and bounds

BLUNDER_GAP, TIME_GAP = 8.0, 1.0
"""A blunder lies this many ranges beyond the rest. Heavy tails can reach several; a lone time shows no drift."""
MOST_BLUNDERS = 3
"""More distinct values than this, all far out, are a cluster."""
BOUND_SHARE = 0.05
"""An extreme response that this share of the rows have is a bound of the scale."""
LEAST_CUT_OFF, CUT_OFF_GROWTH = 2.15, 0.55
"""A residual is outlying past max(the first, the second × √(n/log n)) deviations, so skew is kept in the limit."""
FAR_OUT = 3.6
"""A curve this many typical distances from the centre would steer the search alone."""

# The curved index and its link

PREDICTIVE_SHARE, CAUTION = 0.65, 1.45
"""A step's penalty blends generalised CV, with its degrees of freedom raised, and the steadier marginal likelihood."""
SMOOTHNESS_SCALES = (1.5, 3.0, 6.0, 12.0, 24.0, float("inf"))
"""The frequencies at which the priors for θ fall off: from nearly straight to any index, in octaves."""
PARAMETER_COST, DRIFT_COST = 2.0, 2.5
"""In −2·log-likelihood. The link's own CV cannot see that θ was fitted to the same rows, nor that errors persist."""
LINK_NEIGHBOURS = 6
"""The link's window widens to hold this many rows, three for each parameter of a line."""
SHARPENING = 1.5
"""The link adds back its residuals smoothed this much more broadly: its bias, with little of their noise."""
CURVE_REACH, LINE_REACH, TIME_REACH = 0.25, 2.0, 0.05
"""How far an end slope is followed: in ranges of the link's values, of the scores, and of time."""

# The stack

KERNELS = (("Matérn", 1.0), ("Gaussian", 4.0), ("Matérn", 16.0))
"""With lengths in typical distances between curves: a local one, one near a polynomial, and one near a line."""
LANDMARKS = 512
"""The rows that span a kernel's features in a large sample. Time grows with their square."""
CLEAR_GAIN, CLEAR_RATIO = 2.0, 0.9
"""The standard errors, and the ratio of errors, from which the stack is worth the loss of a single index."""
VALIDATION_ROWS = 2048
"""About so many rows of a large sample are held out to weigh the members, in place of all."""

# Classes and lifetimes

PERIODS = 16
"""The stretches of follow-up that a hazard ratio may differ between. It is smoothed over them."""
FREE_LINK_MARGIN = 1.0
"""The usual one-standard-error rule. The logistic and Cox links are refitted in the same folds, with no handicap."""
SHRINKAGES = (1.0, 0.9, 0.8, 0.7)
"""A free link undoes its index's penalty and overfits, so it is drawn toward a constant as held-out rows favour."""
LINEAR_PRECISION = 0.16
"""A standardised covariate's log odds ratio has a prior deviation of 2.5, so that it is finite if it separates."""
LINK_PRECISION = 0.25
"""One row's information, shared among all rows, draws a free link toward a constant for the same reason."""

# Censoring and intervals

LEAST_UNCENSORED = 0.05
"""A chance of being seen is floored here before it divides, so that no row counts more than twenty times."""
LONG_FOLLOW_UP = 0.2
"""With this chance of being uncensored at the last event, the whole mean is identified well enough."""
GAP_SHARE = 0.6
"""Left-out means are noisy themselves, so only this share of their gap to Beran's is trusted."""
TUNING_INFLATION = 1.15
"""The sandwich takes the penalty and the prior as known. This allows for their being chosen from the data."""
