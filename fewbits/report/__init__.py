"""The width report: what a network's widths are, what they cost under encryption, and what to change."""

from fewbits.report.api import WidthReport, width_report

__all__ = ["WidthReport", "width_report"]
