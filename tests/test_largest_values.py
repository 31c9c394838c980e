"""Results near the end of the range of float64."""

import numpy as np

import plumbfit


def test_a_coefficient_near_the_largest_float_raises_no_warning():
    fit = plumbfit.fit(np.arange(3.0) * 1e-154, np.array([0, 2, 2.1]) * 1e154)
    assert fit.effects == {}
    assert fit.conf_int()[1].tolist() == [-np.inf, np.inf]
