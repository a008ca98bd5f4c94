# Save as .github/workflows/skewcheck.yml
name: skewcheck
on:
  schedule:
    - cron: "15 2 * * *"
  workflow_dispatch:
concurrency: skewcheck
permissions:
  contents: read
jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install -r requirements.txt
      - uses: actions/cache/restore@v4
        with:
          path: reports/*/history.sqlite
          key: skewcheck-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: skewcheck-
      - name: Check
        env:
          SLACK_WEBHOOK_URL: ${{ secrets.SLACK_WEBHOOK_URL }}
        run: |
          status=0
          skewcheck check rules/ranker.yaml --json > result.json || status=$?
          python -c 'import json; assert not json.load(open("result.json"))["history"]["undelivered"]'
          test "$status" -le 1
      - if: always()
        uses: actions/cache/save@v4
        with:
          path: reports/*/history.sqlite
          key: skewcheck-${{ github.run_id }}-${{ github.run_attempt }}
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: reports
          path: reports/
