"""The audit, transfer between models, their statistics and their reports."""

from isorobust.evaluation import metrics
from isorobust.evaluation.auditing import audit
from isorobust.evaluation.comparing import Comparison, compare
from isorobust.evaluation.report import Report
from isorobust.evaluation.transferring import Transfer, transfer

__all__ = ["Comparison", "Report", "Transfer", "audit", "compare", "metrics", "transfer"]
