"""The audit, its statistics and its report."""

from isorobust.evaluation.auditing import audit
from isorobust.evaluation.report import Report

__all__ = ["Report", "audit"]
