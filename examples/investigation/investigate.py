"""From an alert to a verified fix, on the demo's data. Run `skewcheck demo` first, then this in the same folder."""

import polars as pl

import skewcheck
from skewcheck.testing import assert_no_skew

# 1. What is wrong, and what does it cost? In a notebook, `result` on a line of its own shows the report.
result = skewcheck.check("skewcheck-demo/rules.yaml")
skewed = result.features_frame().filter(pl.col("status") != "pass")
print(skewed.select("name", "rate", "cause", "effect"))

# 2. The feature that is wrong most often is not the one that costs most. Start with the costly one.
costliest = skewed.sort("effect")["name"][0]
print(f"Most often wrong: {skewed.sort('rate')['name'][-1]}. Costs most: {costliest}.")
print(next(finding.summary for finding in result.findings if finding.id == f"feature/{costliest}"))

# 3. The cause was found on a sample. Check it against every mismatching row.
rows = result.mismatching_rows(costliest)
ratio = (pl.col("price_serving") / pl.col("price_offline")).round(6)
print(rows.group_by("platform", ratio.alias("ratio")).agg(rows=pl.len(), first=pl.col("ts").min()))

# 4. One platform has sent cents since one moment. Undo just that in the log, and nothing should be left.
in_cents = (pl.col("platform") == "ios") & (pl.col("ts") >= rows["ts"].min())
mended = pl.read_parquet("skewcheck-demo/serving.parquet").with_columns(
    price=pl.when(in_cents).then(pl.col("price") / 100).otherwise("price")
)
key = ["request_id", "offer_id"]
offline = pl.read_parquet("skewcheck-demo/offline.parquet", columns=[*key, "price"])
print(assert_no_skew(mended, offline, key=key, allow_warnings=False))
