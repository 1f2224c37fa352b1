"""Any victim as one function from clouds to logits."""

from isorobust.estimators.estimator import Estimator
from isorobust.estimators.feedback import Feedback
from isorobust.estimators.loading import load_model

__all__ = ["Estimator", "Feedback", "load_model"]
