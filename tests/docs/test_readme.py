"""The README's first screen, and its steps from `init` to `verify`, on a real database."""

import re

import pytest

from tests.docs.pages import DOCS, follow, reading

pytestmark = pytest.mark.slow

README = (DOCS.parent / "README.md").read_text(encoding="utf-8")
FIRST_SCREEN, STEPS, *_ = README.split("\n## ")


def test_the_first_policy_gives_the_receipt_that_is_shown(project):
    project.sql("""
        create schema shop;
        create table shop.orders (id int primary key, placed_at timestamptz);
        create table shop.items (order_id int references shop.orders);
        create index on shop.items (order_id);
        insert into shop.orders
        select n, now() - n % 2 * interval '8 years' from generate_series(1, 4000) n;
        insert into shop.items select id from shop.orders, generate_series(1, 3)""")
    applied_first = FIRST_SCREEN.replace("```console\n", "```console\n$ pgdrain apply\n…\n")

    assert follow(project, applied_first) == 2


def test_the_steps_lead_from_init_to_a_passing_verify(project):
    project.sql("""
        create table log (id int primary key, created_at timestamptz, event text);
        insert into log
        select n, now() - n * interval '1 day', 'success' from generate_series(1, 5000) n;
        analyze log""")
    config = project.folder / "pgdrain.toml"
    init, *rest = re.findall(r"^pgdrain .*", STEPS, re.MULTILINE)

    with reading(project) as reader:
        reader.console(f"$ {init}\n…\n")
        config.write_text(re.sub(r"(enabled *= )false", r"\1true", config.read_text()))
        for line in rest:
            reader.console(f"$ {line}\n…\n")

    assert "pgdrain verify" in rest
    assert "holds today" in (project.folder / "audit.html").read_text(encoding="utf-8")
    assert 0 < project.value("select count(*) from log") < 5000
