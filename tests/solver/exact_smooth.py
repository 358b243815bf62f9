"""Literal refits in 80 digits, for losses with a continuous derivative. They share no solver code."""

import mpmath
import numpy as np

mp = mpmath.mp.clone()
mp.dps = 80
exact = np.vectorize(lambda value: mp.mpf(value), otypes=[object])


def gram_of(features):
    return exact(features) @ exact(features).T


def _solve(matrix, right):
    return np.array(list(mp.lu_solve(mp.matrix(matrix.tolist()), mp.matrix(right.tolist()))))


def _slopes(loss, p, y):
    """L′/s and L″/s."""
    if loss.name == "logistic":
        share = 1 / (1 + mp.exp(p * y))
        return -y * share, share * (1 - share)
    if loss.name == "exponential":
        return -y * mp.exp(-p * y), mp.exp(-p * y)
    side = y if loss.task == "classification" else mp.sign(y - p)
    excess = side * (y - p) - loss.epsilon
    if excess <= 0:
        return 0, 0
    if "huber" in loss.name:
        return -side * min(excess / 2, 1), (excess < 2) / 2
    return -side * excess ** (loss.s - 1), (loss.s - 1) * excess ** (loss.s - 2)


def _newton(equations, x):
    """A root, by damped steps. `equations` gives the residual and its Jacobian."""
    residual, jacobian = equations(x)
    for _ in range(300):
        if residual @ residual < 1e-70:
            return x
        step, length, size = _solve(jacobian, -residual), 1, residual @ residual
        while (trial := equations(x + length * step))[0] @ trial[0] >= size and length > 1e-30:
            length /= 2
        x, (residual, jacobian) = x + length * step, trial
    raise AssertionError("The reference did not converge.")


def coefficients(gram, y, loss, weight, start):
    """α of the exact fit. The start only saves time: the optimality conditions are met to 1e-35."""
    eye = exact(np.eye(len(y)))

    def by_slopes(a):
        slope, curvature = np.array([_slopes(loss, *point) for point in zip(gram @ a, y, strict=True)]).T
        return a + weight * slope, eye + weight * curvature[:, None] * gram

    def by_residuals(a):  # below s = 2, a residual is a smooth function of its coefficient
        q = 1 / mp.mpf(loss.s - 1)
        ratio = np.abs(a / weight) ** (q - 1)
        return gram @ a - y + ratio * a / weight, gram + eye * (q * ratio / weight)

    two_sided_power = loss.name == "epsilon_insensitive" and loss.s < 2 and not loss.epsilon
    return _newton(by_residuals if two_sided_power else by_slopes, exact(start))


def held_out(gram, y, loss, weight, start, folds=None):
    gram, y, values = exact(gram), exact(y), []
    for k in range(len(y)) if folds is None else folds:
        rest = np.delete(np.arange(len(y)), k)
        alpha = coefficients(gram[np.ix_(rest, rest)], y[rest], loss, mp.mpf(weight), start[rest])
        values.append(gram[k, rest] @ alpha)
    return np.array(values)


def held_out_of_least_norm(features, y):
    """For features of full rank, on either side of n = dimension."""
    features, y, values = exact(features), exact(y), []
    for k in range(len(y)):
        x, targets = np.delete(features, k, 0), np.delete(y, k)
        wide = len(x) <= x.shape[1]
        values.append(
            features[k] @ (x.T @ _solve(x @ x.T, targets) if wide else _solve(x.T @ x, x.T @ targets))
        )
    return np.array(values)
