"""Which Spark runs the queries."""

from skewcheck.rules.base import Section


class SparkRules(Section):
    pass
