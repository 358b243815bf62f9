"""What a precise fold costs beside the chord method, which decides who takes which folds."""

from oneout.model.losses import POWER
from oneout.solver.training import Training

LOW_RANK = 128  # up to this rank a Newton step costs about as much as a pass of the chord method over a fold
CHEAP_MATRIX = 1024  # up to this size, so does a product with the whole matrix
GUIDED_MATRIX = 2048  # beyond this size, refits on a line need no matrix, and precise folds need several
MOST_GROUPS = 100_000  # beyond this, a fit for each fold would take hours
FEWEST_TO_GUIDE = 48  # with a smaller Hessian, its own steps are as cheap as those of a guide
SHORT_PATHS = 1.2  # with more nonzero coefficients for each feature, paths are long and ill-conditioned

# A precise fold costs about as much as block steps of WORK·m·(rank² + PASSES), measured in members cubed.
WORK = 0.3
PASSES = 1500  # what it spends on each point besides the Hessian
ON_POINTS = 8.0  # on a matrix of high rank it is ON_POINTS·m², for the products with that matrix
DESCENT = 0.25  # a descent pays from DESCENT·m·rank on, since such a block needs many rounds too,
STEEP = 0.25  # and near a kink from STEEP·m·rank², since it mends its Hessian more often


def is_cheap(training: Training) -> bool:
    """Whether a precise fold costs less than the refits and brackets that would take its place."""
    design = training.design
    if design.n <= LOW_RANK:
        return True
    if design.has_few_features:
        return design.feature_count <= LOW_RANK and design.n <= MOST_GROUPS
    if design.n > CHEAP_MATRIX:
        return False
    features = training.groups.gram.entrywise.as_features()
    return (len(design.gram) if features is None else features.shape[1]) <= LOW_RANK


def descends(training: Training) -> bool:
    """Whether precise folds start from a `Descent`."""
    design = training.design
    return design.has_few_features and design.feature_count >= FEWEST_TO_GUIDE and not training.curve.polyline


def has_short_paths(training: Training, support: int) -> bool:
    """Whether they start from a `Homotopy` instead, if the full fit has this many nonzero coefficients."""
    design, form = training.design, training.curve.form
    if form is None or (form.family, form.degree) != (POWER, 1) or training.groups.merged:
        return False
    return design.n <= CHEAP_MATRIX and support <= SHORT_PATHS * design.feature_count


def is_near_kink(training: Training) -> bool:
    """Whether the rank is too high for that, but a `Guide` still makes it cheaper than a refit."""
    return training.curve.steep and training.design.n <= GUIDED_MATRIX and not is_cheap(training)


def fold_work(training: Training) -> float:
    """The work on a block of the chord method that costs as much as a precise fold."""
    gram = training.groups.gram.entrywise
    if descends(training):
        rank = training.design.feature_count
        return len(gram) * rank * (STEEP * rank if training.curve.steep else DESCENT)
    if is_near_kink(training):
        return ON_POINTS * len(gram) ** 2
    rank = len(gram) if (features := gram.as_features()) is None else features.shape[1]
    return WORK * len(gram) * (rank**2 + PASSES)
