"""Works the jobs of kind "greet". Usage: worker.py DATABASE_URL [LEASE]"""

import select
import sys

import psycopg
from psycopg import sql

url = sys.argv[1]
lease = sys.argv[2] if len(sys.argv) > 2 else "1 minute"

with psycopg.connect(url, autocommit=True, prepare_threshold=None) as conn:  # unprepared, to suit PgBouncer
    conn.execute("create table if not exists greeting (job_id bigint, message text)")
    (channel,) = conn.execute("select queue.channel()").fetchone()
    conn.execute(sql.SQL("listen {}").format(sql.Identifier(channel)))
    notifications = []
    conn.add_notify_handler(notifications.append)

    while True:
        notifications.clear()
        jobs = conn.execute(
            "select id, payload, receipt from queue.dequeue(max_jobs => 10, kinds => '{greet}', lease => %s)", [lease]
        ).fetchall()
        for job_id, payload, receipt in jobs:
            try:
                with conn.transaction():  # the write and the completion commit together
                    conn.execute("insert into greeting values (%s, %s)", [job_id, f"Hello from Python, {payload['Name']}"])
                    (held,) = conn.execute("select queue.complete(%s)", [receipt]).fetchone()
                    if not held:  # the lease has lapsed, so another worker may have the job
                        raise psycopg.Rollback
            except Exception as error:
                conn.execute("select queue.fail(%s, %s)", [receipt, repr(error)])
        if not jobs and not notifications:
            select.select([conn], [], [], 1)  # a job that falls due sends no notification, so look again after a second
