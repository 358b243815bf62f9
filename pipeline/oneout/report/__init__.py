"""A run's findings as one page, and its tables and figures as files."""

from oneout.report.page import write_report

__all__ = ["write_report"]
