"""Ways to break pgdrain, in the harness's workers alone, to show that the harness notices."""

import os
import re

import psycopg

from pgdrain.archive import spool, writer
from pgdrain.control import leases


def take_out_fencing():
    """The range must still be leased, but no longer by the worker that writes to it."""
    with psycopg.connect(os.environ["PGDRAIN_DSN"]) as connection:
        for name in ("pgdrain.lock_batch", "pgdrain.checkpoint"):
            (text,) = connection.execute(
                "select pg_get_functiondef(%s::regproc)", [name]
            ).fetchone()
            text, found = re.subn(r"(g\.)?token = own_token", "true", text)
            assert found, f"{name} no longer names the token"
            connection.execute(text)


def split_checkpoint_from_delete():
    """Only a batch that runs step by step can be split."""
    checkpoint = leases.checkpoint

    def in_a_transaction_of_its_own(tx, *arguments, **options):
        tx.connection.execute("commit; begin")
        return checkpoint(tx, *arguments, **options)

    leases.checkpoint = in_a_transaction_of_its_own


def forget_spool_before_upload():
    """Nothing is lost by that until an upload fails."""
    join = writer._join

    def and_forget(tx, run_id, segment, *arguments):
        is_whole = join(tx, run_id, segment, *arguments)
        spool.forget_segment(tx, run_id, segment)
        return is_whole

    writer._join = and_forget


SABOTAGE = {
    "no-fencing": take_out_fencing,
    "split-checkpoint": split_checkpoint_from_delete,
    "forget-spool": forget_spool_before_upload,
}
