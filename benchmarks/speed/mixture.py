"""The race to fit a mixture, which the peers would take many minutes to finish.

Their algorithm is plain EM, whose course does not depend on who computes it. So it is replayed on
fisherkit's kernel, to count the rounds that it needs to match fisherkit's held-out likelihood. Each
peer is timed for one round on a sample, and must arrive where the replay does on that sample.
"""

import sys
import warnings
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture

from benchmarks.speed import vlfeat
from benchmarks.speed.race import race
from benchmarks.speed.workload import Workload, descriptors_of
from fisherkit.arrays import FloatArray
from fisherkit.descriptors.scenes import Scene
from fisherkit.encoding.em import expectation_on_cpu, fit_mixture
from fisherkit.encoding.mixture import Mixture
from fisherkit.runtime.context import using

_MOST_ROUNDS = 20
_FLOOR = 0.01  # of each dimension's variance, as in fisherkit
_LIKELIHOOD_TOLERANCE = 0.05


def mixture(workload: Workload) -> dict[str, Any]:
    """SIFT descriptors of 80 dimensions, with other images held out."""
    sizes = workload.sizes
    data = _descriptors(workload, workload.paths[sizes.folder :], sizes.mixture_descriptors)
    held_out = _descriptors(workload, workload.folder[:32], sizes.peer_descriptors)
    sample, floor = data[: sizes.peer_descriptors], _FLOOR * data.var(axis=0, dtype=np.float64)

    def likelihood(fitted: Mixture) -> float:
        return fitted.statistics(held_out).log_likelihood / len(held_out)

    ms, outputs = race({"fisherkit": lambda x: fit_mixture(x, sizes.n_components)}, [data], 1)
    target = likelihood(outputs["fisherkit"][0])

    with using(jobs=-1):
        # The peers get this k-means start for nothing; fisherkit's time includes its own.
        start = fit_mixture(data[: 100 * sizes.n_components], sizes.n_components, max_iter=1)
        replayed, rounds = start, 0
        while rounds == 0 or (rounds < _MOST_ROUNDS and likelihood(replayed) < target):
            replayed, rounds = _plain_round(replayed, data, floor), rounds + 1

    contenders = {
        "VLFeat": lambda x: _with_vlfeat(start, x, floor),
        "scikit-learn": lambda x: _with_scikit_learn(start, x, floor),
    }
    sampled, fitted = race(contenders, [sample], sizes.rounds)
    expected, gaps = likelihood(_plain_round(start, sample, floor)), {}
    for peer in contenders:
        gaps[peer] = round(likelihood(fitted[peer][0]) - expected, 4)
        if not abs(gaps[peer]) < _LIKELIHOOD_TOLERANCE:
            sys.exit(f"A round of {peer} differs from the replay by {gaps[peer]} in likelihood.")
        # Either peer ends with a second E step. Halving drops half an M step too, in their favour.
        one_round = sampled[peer] / 2
        ms[peer] = round(one_round * rounds * len(data) / len(sample))
    ms["faster peer"] = min(ms["VLFeat"], ms["scikit-learn"])
    return {
        "ms": ms,
        "descriptors": len(data),
        "peer_descriptors": len(sample),
        "peer_rounds": rounds,
        "likelihood": {"fisherkit": round(target, 3), "peers": round(likelihood(replayed), 3)},
        "likelihood_gap_after_a_round": gaps,
    }


def _descriptors(workload: Workload, paths: list[Any], count: int) -> FloatArray:
    bags = [descriptors_of(workload.channels[0], Scene(workload.read(path))) for path in paths]
    return np.random.default_rng(0).choice(np.concatenate(bags), count, replace=False)


def _plain_round(old: Mixture, data: FloatArray, floor: FloatArray) -> Mixture:
    counts, moments, _ = expectation_on_cpu(data, None)(old, len(data), "soft")
    counts = np.maximum(counts[0].astype(np.float64), 1e-10)
    shift, spread = moments[0] / counts[:, None]
    variances = np.maximum((spread - shift**2) * old.variances, floor)
    return Mixture(counts / counts.sum(), old.means + shift * np.sqrt(old.variances), variances)


def _with_vlfeat(start: Mixture, data: FloatArray, floor: FloatArray) -> Mixture:
    return Mixture(*vlfeat.em_round(data, (start.weights, start.means, start.variances), floor))


def _with_scikit_learn(start: Mixture, data: FloatArray, floor: FloatArray) -> Mixture:
    gmm = GaussianMixture(
        len(start.weights),
        covariance_type="diag",
        max_iter=1,
        tol=0,
        reg_covar=1e-3,  # with less, float32 gives it negative variances
        weights_init=start.weights.astype(np.float32),
        means_init=start.means.astype(np.float32),
        precisions_init=(1 / start.variances).astype(np.float32),
        init_params="random_from_data",
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        gmm.fit(data)
    variances = np.maximum(gmm.covariances_ - gmm.reg_covar, floor)
    return Mixture(gmm.weights_.astype(np.float64), gmm.means_.astype(np.float64), variances)
