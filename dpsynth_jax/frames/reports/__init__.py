"""The confidential report on a synthetic table, and the card that may be published with it."""

from dpsynth_jax.frames.reports.card import ReleaseCard, release_card
from dpsynth_jax.frames.reports.comparing import compare
from dpsynth_jax.frames.reports.on_release import report_on_release
from dpsynth_jax.frames.reports.report import Report

__all__ = ["ReleaseCard", "Report", "compare", "release_card", "report_on_release"]
