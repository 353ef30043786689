"""The transitions of a run, against the manual's table and against the control tables."""

import re
from pathlib import Path

from pgdrain.control import RunState, runs
from pgdrain.engine import states
from pgdrain.errors import Code, Notice

TRANSITIONS = [one for one in vars(states).values() if isinstance(one, states.Transition)]
MANUAL = (Path(__file__).parents[3] / "docs/how-it-works.md").read_text()
OVER = (RunState.COMPLETE, RunState.FAILED, RunState.CANCELLED, RunState.SKIPPED)


def test_the_manual_lists_exactly_the_transitions():
    section = MANUAL.split("## States")[1].split("\n## ")[0]
    rows = re.findall(r"^\| (.*?) \| `(\w+)` \|", section, re.MULTILINE)
    not_over = [state for state in RunState if state not in OVER]

    listed = {
        (before, after)
        for cell, after in rows
        for before in (not_over if "not over" in cell else re.findall(r"`(\w+)`", cell))
    }

    assert listed == {(before, one.to) for one in TRANSITIONS for before in one.states}


def test_a_transition_moves_a_run_only_from_its_own_states(project):
    project.apply(jobs={"j": {"sql": "select 1"}})
    run_id = project.do("start", name="j")["run_id"]
    put = """update pgdrain.runs
             set state = %s, reason = 'x', finished_at = case when %s then now() end"""

    for transition in TRANSITIONS:
        for before in RunState:
            project.admin.execute(put, [before.value, before in OVER])
            with project.db.transaction() as tx:
                moved = states.move(tx, transition, run_id, reason=Notice(Code.ERROR, "Why."))
                after = runs.get(tx, run_id).state

            applies = before in transition.states
            assert (moved, after) == (([run_id], transition.to) if applies else ([], before))
