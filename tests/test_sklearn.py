import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.model_selection import cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import uqbands
from tests.helpers import QUICK, bounds, fit, noisy
from uqbands.sklearn import BandRegressor


# The checks fit as few as ten runs, some of them equal, which a level of 0.9 must refuse.
@parametrize_with_checks([BandRegressor(0.5, calibration=uqbands.CVPlus(2), **QUICK)])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_it_gives_the_librarys_band_with_names():
    (x, y), new = noisy(30), noisy(7, seed=1)[0]
    frame = pd.DataFrame(x, columns=["a", "b"])
    model = clone(BandRegressor(**QUICK)).fit(frame, pd.Series(y, name="c"))
    found = model.predict_interval(pd.DataFrame(new, columns=["a", "b"]), level=0.8)
    np.testing.assert_allclose(found.T, bounds(fit(x, y, **QUICK), new, 0.8))
    assert list(model.result_.getMetaModel().getDescription()) == ["a", "b", "c"]


def test_it_works_in_a_pipeline_under_cross_validation():
    x, y = noisy(60)
    pipeline = make_pipeline(StandardScaler(), BandRegressor(calibration=uqbands.Split()))
    assert cross_validate(pipeline, x, y, cv=3)["test_score"].mean() > 0.7
    mean, intervals = pipeline.fit(x, np.column_stack([y, -y])).predict(x, return_interval=True)
    assert intervals.shape == (60, 2, 2)
    assert ((intervals[..., 0] < mean) & (mean < intervals[..., 1])).all()
