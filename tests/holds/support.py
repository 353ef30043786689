"""A small helpdesk, in which customer 2 is the one to hold."""

from tests.families.support import exempt

# Each customer n has the project n, the ticket n and the expired event n in the table t.
HELPDESK = """
    create table customers (id int primary key, name text);
    create table projects (id int primary key, customer_id int references customers);
    create table tickets (id int primary key, project_id int references projects);
    create table t (id int primary key, ticket_id int references tickets, at timestamptz);
    insert into customers values (1, 'Jo'), (2, 'Zoë'), (3, 'Al');
    insert into projects select id, id from customers; insert into tickets table projects;
    insert into t select id, id, '2020-01-01Z' from tickets;"""


def hold(project, setup=HELPDESK, **keys):
    """Applies the policy p, and holds customer 2."""
    project.sql(setup)
    project.policy(**keys)
    return exempt(project, "customers", "id", 2)


def trigger(table, body, when="after delete"):
    return f"""
        create function react_{table}() returns trigger language plpgsql
            as $$ begin {body}; return old; end $$;
        create trigger react {when} on {table} for each row execute function react_{table}();"""
