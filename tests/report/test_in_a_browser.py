"""The page in Chromium, on a screen and on paper."""

import io

import pypdf
import pytest

from tests.support.browser import browser
from tests.support.project import POLICY

pytestmark = pytest.mark.slow

MARKUP = '<script>alert(1)</script><img src="a.png"></td>{{ 7 * 7 }}\u202e' + "w" * 200
# Copies the one real run to each night of the past year, for each policy.
A_YEAR = """
update pgdrain.versions set applied_at = applied_at - interval '1 year';
insert into pgdrain.runs (name, kind, slot, state, reason, spec, search_path, cutoff, target,
                          created_at, deadline_at, finished_at)
select d.name, r.kind, at, case when back = 50 then 'failed' else 'complete' end,
       case when back = 50 then 'Its deadline passed.' end,
       d.spec, r.search_path, at, r.target, at, at, at
from pgdrain.runs r, pgdrain.definitions d, generate_series(365, 1, -1) back,
     lateral (select now() - back * interval '1 day' as at) t order by at;
analyze pgdrain.runs"""


@pytest.fixture
def open_page(project, postgres):
    """Also checks that the page loads nothing else, runs nothing, and is never too wide."""
    with browser(postgres.program("postgres").parents[2]) as chromium:

        def opened():
            tab, events = chromium.new_page(), []
            for event in ("request", "dialog", "console", "pageerror"):
                tab.on(event, lambda one, event=event: events.append(event))
            tab.goto((project.folder / "audit.html").as_uri())
            for width in (380, 1200):
                tab.set_viewport_size({"width": width, "height": 800})
                assert tab.evaluate("document.documentElement.scrollWidth") <= width
            assert events == ["request"]
            links = "[...document.links].filter(a => !document.getElementById(a.hash.slice(1)))"
            assert tab.evaluate(f"{links}.length") == 0
            return tab

        yield opened


def printed(tab):
    return pypdf.PdfReader(io.BytesIO(tab.pdf(format="A4"))).pages


def test_users_text_stays_text_on_screen_and_in_print(project, report, open_page):
    table = '"<b>t</b>"'
    project.sql(f"create table {table} (id text primary key, at timestamptz)")
    project.sql(f"insert into {table} values ('a', '2020-01-01'), ('b', '2020-01-01')")
    policy = POLICY | {"table": table, "where": "id <> '<i>'"}
    project.apply(policies={"p": policy}, subjects={"user": {"table": table}})
    project.do("exempt.add", table=table, column="id", values=[MARKUP], reason=MARKUP, by=MARKUP)
    project.do("erase", subject="user", keys=[MARKUP], by=MARKUP)
    project.run(by=MARKUP)
    report()

    tab = open_page()

    assert tab.locator("script, img, i, b:text-is('t')").count() == 0
    assert tab.inner_text("body").count(MARKUP.replace("\u202e", "\\u202e")) == 5
    assert tab.locator("svg .bars").bounding_box()["height"] > 20
    text = "".join(page.extract_text() for page in printed(tab))
    assert "<script>alert(1)" in "".join(text.split())


def test_200_policies_with_a_year_of_runs_still_open_with_the_verdict(project, report, open_page):
    project.table(expired=3, live=0)
    project.sql("create table late as table t")
    project.policy(schedule="0 2 * * *")
    project.run()
    project.sql("""
        insert into pgdrain.definitions (name, kind, spec, search_path)
        select 'policy_' || n, kind,
               spec || case n when 199 then '{"table": "late"}' else '{}' end::jsonb, search_path
        from pgdrain.definitions, generate_series(1, 199) n;
        insert into pgdrain.versions (kind, name, spec, search_path, role)
        select *, 'app' from pgdrain.unrecorded_rules""")
    project.sql(A_YEAR)

    result = report()
    tab = open_page()

    assert sum(sum(one["runs"]["states"].values()) for one in result["policies"]) == 200 * 365 + 1
    assert len(result["page"]) < 2_000_000
    first_finding = tab.locator("#attention li").first
    assert first_finding.inner_text().startswith("policy_199: 3 rows are still there")
    assert first_finding.bounding_box()["y"] < 700
    assert tab.locator("article svg").count() == 200
    pages = printed(tab)
    assert "1 of 200 retention rules does not hold" in " ".join(pages[0].extract_text().split())
    assert len(pages) < 120
