"""The quantities of cross-validation.toml, for least squares with no ridge on Gaussian inputs."""

import numpy as np

NOISE = 0.5


def mean_risk(draw):
    n, d = draw.x.shape
    return NOISE**2 * (1 + d / (n - d - 1))


def gcv(draw):
    n, d = draw.x.shape
    return draw.fit.train_error / (1 - d / n) ** 2


def five_fold(draw):
    fold = np.arange(draw.n) * 5 // draw.n
    held_out = [draw.refit(fold != k).predict(draw.x[fold == k]) for k in range(5)]
    return np.mean((np.concatenate(held_out) - draw.y) ** 2)


def loo_from_risk(draw):
    return (draw.fit.loo_error - draw.risk) ** 2


def loo_from_mean(draw):
    return (draw.fit.loo_error - mean_risk(draw)) ** 2


def gcv_from_risk(draw):
    return (gcv(draw) - draw.risk) ** 2


def gcv_from_mean(draw):
    return (gcv(draw) - mean_risk(draw)) ** 2


def five_fold_from_risk(draw):
    return (five_fold(draw) - draw.risk) ** 2


def five_fold_from_mean(draw):
    return (five_fold(draw) - mean_risk(draw)) ** 2
