"""Samples a table in which the policy's `expression` raises an error for some rows."""

from dataclasses import replace
from typing import Any

import msgspec

from pgdrain.rows import sample
from pgdrain.rows.keys import at_ctids
from pgdrain.rows.sample import Sample
from pgdrain.rows.table import Table
from pgdrain.store import Transaction, enclosed, literal
from pgdrain.store.database import on_one_line
from pgdrain.tables import catalog

_MOST_PAGES = 32  # Each of their rows takes a statement of its own.
# `plan` needs no control schema, so this is no function. A setting carries its result out.
_TRY_EACH = """
declare
    one tid; found_rows int; good text[] := '{{}}'; failed int := 0; said text;
begin
    for one in execute {} loop
        begin
            execute {} using one;
            get diagnostics found_rows = row_count;
            if found_rows > 0 then good := good || one::text; end if;
        exception when data_exception or cardinality_violation or plpgsql_error then
            failed := failed + 1; said := coalesce(said, sqlerrm);
        end;
    end loop;
    perform pg_catalog.set_config(
        'pgdrain.tried', pg_catalog.json_build_array(good, failed, said)::text, true);
end"""
_RESULT = "SELECT pg_catalog.current_setting('pgdrain.tried')::json"


def take(tx: Transaction, table: Table, size: catalog.Size) -> Sample:
    """Only the rows that give a time, and pass the filters that judge one row, count as old."""
    pages, target = sample.spread(size.pages, _MOST_PAGES), table.target
    each = f"SELECT ctid FROM ({sample.on_pages(table, pages, 'ctid')}) sampled"
    one = table.select(target.time, "ctid = $1", *table.row_tests)
    tx.run_with_next(f"DO {literal(_TRY_EACH.format(literal(each), literal(one)))}")
    good, failed, said = tx.all(list[Any], _RESULT)[0]
    guarded = f"CASE WHEN {at_ctids(good)} THEN {enclosed(target.expression or '')} END"
    selection = replace(table.selection, target=msgspec.structs.replace(target, expression=guarded))
    counted = sample.count_on(tx, replace(table, selection=selection), pages)
    failing = round(failed * size.pages / max(len(pages), 1))
    return Sample(
        size.pages, size.page_bytes, counted, False, failing_rows=failing, error=on_one_line(said)
    )
