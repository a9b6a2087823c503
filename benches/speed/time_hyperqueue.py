"""Prints the milliseconds that HyperQueue takes for so many tasks as one job, and as a job each."""

import os
import sys
import time

from hyperqueue import Job, LocalCluster
from hyperqueue.cluster import WorkerConfig

TASKS, WORKERS = map(int, sys.argv[1:])


def job(tasks):
    made = Job()
    for _ in range(tasks):
        made.program(["sh", "-c", "true"], stdout=None, stderr=None)
    return made


def milliseconds(client, jobs):
    began = time.monotonic()
    client.wait_for_jobs([client.submit(each) for each in jobs])
    return 1000 * (time.monotonic() - began)


cluster = LocalCluster()
for _ in range(WORKERS):
    cluster.start_worker(WorkerConfig(cores=2))
client = cluster.client()

# The first job waits for the workers to connect.
milliseconds(client, [job(2 * WORKERS)])
as_one = milliseconds(client, [job(TASKS)])
apart = milliseconds(client, [job(1) for _ in range(TASKS)])
print(f"\nmilliseconds: {as_one} {apart}", flush=True)
os._exit(0)
