import pytest

from tests.support import faults
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow


def test_an_invalidated_slot_holds_no_wal_and_is_no_absent_replica(own_server):
    project, admin = own_server.project, own_server.project.admin
    faults.start(project, database={"max_slot_wal": "20 MB"})
    admin.execute("grant pg_monitor to app")
    admin.execute("select pg_create_physical_replication_slot('abandoned', true)")
    for _ in range(3):
        admin.execute("select pg_logical_emit_message(false, '', ''), pg_switch_wal()")
    before = project.do("status")["database"]
    assert "the replication slot abandoned holds" in before["trouble"]
    assert "abandoned is not connected" in before["unknown"]["replica lag"]

    # A slot that has timed out keeps its restart_lsn. That timeout came with PostgreSQL 18.
    has_timeout = project.postgres.version >= 18
    limit = "idle_replication_slot_timeout" if has_timeout else "max_slot_wal_keep_size"
    admin.execute(f"alter system set {limit} = 1")
    admin.execute("select pg_reload_conf()")
    lost = "select from pg_replication_slots where wal_status = 'lost'"
    wait_until(lambda: admin.execute("checkpoint") and project.rows(lost))

    after = project.do("status")["database"]
    assert (after["trouble"], after["slot_wal_bytes"], after["unknown"]) == (None, 0, {})
    faults.assert_drained(project, own_server.drain())
