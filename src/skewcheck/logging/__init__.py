"""Logs the features that a service serves, as Parquet that `skewcheck check` reads.

Services import this, so it must not import the rest of the package.
"""

from skewcheck.logging.logger import FeatureLogger, LogCounts

__all__ = ["FeatureLogger", "LogCounts"]
