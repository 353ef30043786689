"""Draws docs/report.png: the report on a shop whose policies really ran, each week for a year."""

import os
import sys
import tempfile
from pathlib import Path

import psycopg

from tests.support.browser import browser
from tests.support.command import call
from tests.support.postgres import Postgres
from tests.support.project import Project

SHOP = """
create table users (id int primary key, email text);
create table orders (id int primary key, user_id int references users, placed_at timestamptz);
create table items (order_id int references orders);
create table logins (id int primary key, user_id int references users, ip inet, at timestamptz);
insert into users select n, n || '@example.com' from generate_series(1, 500) n;
insert into orders
select n, n % 500 + 1, now() - interval '8 years 1 week' * (1 - sqrt(n / 9e4) / 7)
from generate_series(1, 90000) n;
insert into items select id from orders, generate_series(1, 2);
insert into logins
select n, n % 500 + 1, '10.0.0.1', now() - (n + 900 * sin(n / 4e3)) * interval '10 min'
from generate_series(1, 66000) n;
create index on items (order_id); create index on orders (placed_at); create index on logins (at);
create index on orders (user_id); create index on logins (user_id); analyze"""
WEEKLY = {"schedule": "0 2 * * 0"}
ORDERS = {"table": "orders", "column": "placed_at", "keep": "7 years", "children": ["items"]}
USER = {"table": "users", "children": ["logins"], "unlink": ["orders.user_id"]}


def do(project, *words):
    done = call(project, *words)
    assert done.returncode == 0, done.stdout + done.stderr


def apply(project, keep, by):
    logins = {"table": "logins", "column": "at", "keep": keep}
    policies = {"old_logins": logins | WEEKLY, "old_orders": ORDERS | WEEKLY}
    project.configure(policies=policies, subjects={"user": USER})
    do(project, "apply", "--by", by)


def live_a_year(project):
    project.sql(SHOP)
    project.apply()
    project.travel("-364 days")
    apply(project, "90 days", "platform team")
    for week in range(52):
        if week == 12:
            do(
                project,
                "exempt",
                "add",
                "users",
                "id",
                "42",
                "--reason",
                "Case 17",
                "--by",
                "legal",
            )
        if week == 30:
            apply(project, "60 days", "privacy office")
        if week % 17 == 9:
            do(project, "erase", "user", 100 + week, "--yes", "--by", "support")
        project.travel("7 days")
        do(project, "worker", "--once")


def main(picture):
    os.environ["LOGNAME"] = "privacy office"
    with Postgres() as server, tempfile.TemporaryDirectory() as folder:
        with psycopg.connect(server.dsn(), autocommit=True) as admin:
            admin.execute("create role app login")
            admin.execute("create database shop owner app")
        with Project(server, "shop", Path(folder)) as project:
            live_a_year(project)
            do(project, "report", "--out", page := Path(folder, "audit.html"))
        with browser(server.program("postgres").parents[2]) as chromium:
            tab = chromium.new_page(viewport={"width": 920, "height": 900})
            tab.goto(page.as_uri())
            card = tab.locator("article").first.bounding_box()
            clip = {"x": 0, "y": 0, "width": 920, "height": card["y"] + card["height"] + 12}
            tab.screenshot(path=picture, full_page=True, clip=clip)


if __name__ == "__main__":
    main(sys.argv[1])
