"""Bands on whole curves as a skilled user builds them: ten modes, a model of each, and a split on the largest error."""

from math import ceil

import numpy as np
import openturns as ot

from .peers import PeerGP, forget_fits

MODES = 10


def _principal_modes(curves):
    return np.linalg.svd(curves, full_matrices=False)[2][:MODES]


def _karhunen_loeve_modes(curves):
    nodes = curves.shape[1]
    sample = ot.ProcessSample(ot.RegularGrid(0.0, 1.0, nodes), len(curves), 1)
    for place, curve in enumerate(curves):
        sample[place] = ot.Sample(curve[:, None])
    algorithm = ot.KarhunenLoeveSVDAlgorithm(sample, ot.Point(nodes, 1.0), 1e-12, True)
    algorithm.setNbModes(MODES)
    algorithm.run()
    modes = np.array(algorithm.getResult().getModesAsProcessSample())[:, :, 0]
    return modes / np.linalg.norm(modes, axis=1, keepdims=True)


def split_band(library, draw, level):
    """A quarter of the runs calibrate. The deviation adds the modes' variances and what the truncation leaves."""
    held, is_chaos = len(draw.x) // 4, library == "sparse chaos"
    x, centre = draw.x[held:], draw.y[held:].mean(axis=0)
    curves = draw.y[held:] - centre
    modes = (_karhunen_loeve_modes if is_chaos else _principal_modes)(curves)
    coefficients = curves @ modes.T
    models = [PeerGP(library).fit(x, own) for own in coefficients.T]
    fitted = np.array([model.predict(x) for model in models]).T if is_chaos else coefficients
    left = ((curves - fitted @ modes) ** 2).mean(axis=0)

    def predict(points):
        pairs = [(own.predict(points), 0 * points[:, 0]) if is_chaos else own.predict(points, True) for own in models]
        means, stds = np.array(pairs).transpose(1, 2, 0)
        variance = stds**2 @ modes**2 + left
        return centre + means @ modes, np.sqrt(variance + 0.01 * variance.mean())

    mean, std = predict(draw.x[:held])
    t = np.sort((np.abs(draw.y[:held] - mean) / std).max(axis=1))[ceil(level * (held + 1) - 1e-9) - 1]
    mean, std = predict(draw.x_test)
    forget_fits()
    return mean - t * std, mean + t * std
