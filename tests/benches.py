"""The rehearsal's bench, with short names for the built-in clouds' simulated accounts."""

from contextlib import contextmanager

from gpuyard.rehearsal import bench as rehearsal


@contextmanager
def bench(*arguments, **options):
    with rehearsal.bench(*arguments, **options) as started:
        aws = started.stand_ins["eks"]
        started.account, started.api, started.google = aws.account, aws.api, started.stand_ins["gke"].project
        yield started
