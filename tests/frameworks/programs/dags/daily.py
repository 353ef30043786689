"""A DAG whose first task passes an XCom to its second, in Airflow 2 or 3."""

from datetime import UTC, datetime

try:
    from airflow.sdk import Asset, dag, task
except ImportError:
    from airflow.datasets import Dataset as Asset
    from airflow.decorators import dag, task


@dag(schedule="@daily", start_date=datetime(2020, 1, 1, tzinfo=UTC), catchup=False)
def daily():
    @task
    def first():
        return 1

    @task(outlets=[Asset("report")])
    def second(value):
        assert value == 1

    second(first())


daily()
