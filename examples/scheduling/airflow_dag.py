"""Checks yesterday's log every night, in Airflow 3."""

import datetime as dt

from airflow.providers.standard.operators.bash import BashOperator
from airflow.sdk import DAG

with DAG("skewcheck_ranker", schedule="15 2 * * *", start_date=dt.datetime(2026, 3, 1), catchup=False):
    BashOperator(
        task_id="check",
        # Exit status 1 is skew: the task worked, and Slack has told.
        bash_command="skewcheck check rules/ranker.yaml "
        "--date {{ macros.ds_add(dag_run.run_after | ds, -1) }} || test $? -eq 1",
        cwd="/opt/ranker",
        env={"SLACK_WEBHOOK_URL": "{{ var.value.skewcheck_slack_secret }}"},
        append_env=True,
        retries=2,
        retry_delay=dt.timedelta(minutes=30),
    )
