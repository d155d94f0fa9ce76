"""The speed baseline for DEXTER: tsfresh and scikit-learn, on the same data as the compiled one."""

import logging
import warnings

import numpy as np
import pandas as pd
from sklearn.ensemble import IsolationForest
from tsfresh import extract_features
from tsfresh.feature_extraction import EfficientFCParameters

from ood_monitor.detection.features.settings import FeatureSettings
from ood_monitor.detection.statistics.dexter.forest import prepare_forest_inputs
from ood_monitor.signals.samples import FloatArray

# tsfresh warns about an optional calculator that the efficient set excludes anyway.
logging.getLogger("tsfresh.feature_extraction.settings").setLevel(logging.ERROR)


class StockDexter:
    """DEXTER with one in-process tsfresh call for all channels, then a forest call for each.

    `settings` are tsfresh's. The default is the paper's set, `EfficientFCParameters`.
    """

    def __init__(self, windows: FloatArray, settings: FeatureSettings | None = None) -> None:
        """Fit an isolation forest to tsfresh features of `windows` (windows, samples, channels)."""
        self._settings = settings or EfficientFCParameters()
        self._channel_count = windows.shape[2]
        # Training data barely affects a forest's scoring time, so the channels share one forest.
        features = np.vstack([self._extract_features(window) for window in windows])
        self._forest = IsolationForest(random_state=0).fit(prepare_forest_inputs(features)[:, :-1])

    def score(self, window: FloatArray) -> float:
        """Return the mean anomaly score over channels of a window of shape (samples, channels)."""
        inputs = prepare_forest_inputs(self._extract_features(window))[:, None, :-1]
        return -float(np.mean([self._forest.score_samples(channel) for channel in inputs]))

    def _extract_features(self, window: FloatArray) -> FloatArray:
        """Return tsfresh's features of one window, shape (channels, features)."""
        channel_ids = np.repeat(np.arange(self._channel_count), len(window))
        frame = pd.DataFrame({"id": channel_ids, "x": window.T.ravel()})
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            features = extract_features(
                frame, self._settings, column_id="id", n_jobs=0, disable_progressbar=True
            )
        return np.array(features, np.float64, order="C")
