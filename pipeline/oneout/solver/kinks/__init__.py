"""The parts of `methods.pivoting`, the method for piecewise linear losses.

polyline     when one point is optimal
span         the factor of the points that lie on a kink
active_set   one fit, by backward stable pivots
smoothing    a start for large samples
splitting    a start on many features
fitting      the full fit, from those three
ties         the same where too many points lie on a kink for a factor of them
patch        the points near a kink, and a screen that answers for all others
tableau      G swept on the free points
sweeps       its columns after further sweeps
walk         one fold on it, quickly
walks        a batch of those
paths        the same with their certificates
refits       the folds that the tableau leaves open, by the active set
folds        the records that those two share
whole        all that for a small sample, in two calls
windows      the folds of a rough kernel on a line, if the fit is one of ties
ledger       which folds are still open
crossings    the folds of `methods.pieces`, the method for piecewise quadratic losses

The certificates of section 7 in docs/certificates.md are in `bounds`, `own_row` and `ellipsoid`.
"""
