"""Fills, cleans or uses a Procrastinate database."""

import asyncio
import os
import sys

import procrastinate
import psycopg

url = f"postgresql://{os.environ['DATABASE_ADDRESS']}"
app = procrastinate.App(connector=procrastinate.PsycopgConnector(conninfo=url))


@app.task(name="work")
async def work(fails=False):
    if fails:
        raise ValueError("This job is meant to fail.")


async def fill():
    await app.schema_manager.apply_schema_async()
    for n in range(300):
        queue = "idle" if n % 5 == 0 else "busy"
        job = await work.configure(queue=queue).defer_async(fails=n % 7 == 0)
        if n % 11 == 0:
            await app.job_manager.cancel_job_by_id_async(job)
    await app.run_worker_async(queues=["busy"], wait=False)
    with psycopg.connect(url) as connection:
        connection.execute("""
            update procrastinate_jobs set status = 'doing' where status = 'todo' and id % 2 = 0;
            insert into procrastinate_periodic_defers (task_name, defer_timestamp, job_id)
            values ('work', 1, 200);
            -- Every tenth job was deferred long ago, but has succeeded only now.
            update procrastinate_events set at = at - (job_id - 0.5) * interval '1 day'
            where not (job_id % 10 = 3 and type = 'succeeded')""")


async def clean():
    await app.job_manager.delete_old_jobs(
        nb_hours=30 * 24, include_failed=True, include_cancelled=True, include_aborted=True
    )


async def use():
    job = await work.configure(queue="busy").defer_async()
    await app.run_worker_async(queues=["busy"], wait=False)
    assert (await app.job_manager.get_job_status_async(job)).value == "succeeded"
    print("A worker still runs a job.")


async def main():
    async with app.open_async():
        await {"fill": fill, "clean": clean, "use": use}[sys.argv[1]]()


asyncio.run(main())
