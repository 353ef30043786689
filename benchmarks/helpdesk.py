"""A helpdesk with history triggers, its subject, and the statements that erase a user by hand."""

from dataclasses import dataclass

SUBJECT = """
[subjects.user]
table = "users"
children = [
  "sessions", "notifications", "reactions",
  { table = "events", on = "events.user_id = users.id" },
  { table = "user_versions", on = "user_versions.user_id = users.id" },
  { table = "ticket_versions", on = "ticket_versions.old ->> 'reporter_id' = users.id::text" },
  { table = "deliveries", on = "deliveries.payload #>> '{user,id}' = users.id::text" },
]
unlink = ["tickets.reporter_id", "tickets.assignee_id", "comments.author_id"]
scrub = [
  { table = "tickets", on = "tickets.reporter_id = users.id", columns = ["body"] },
  { table = "comments", columns = ["ip"] },
  { table = "audit_log", on = "audit_log.actor_id = users.id", columns = [
    { column = "details", expression = "details - 'email'" }] },
]
"""
BY_HAND = """
update tickets set body = null, reporter_id = null where reporter_id = {id};
update tickets set assignee_id = null where assignee_id = {id};
update comments set ip = null, author_id = null where author_id = {id};
update audit_log set details = details - 'email' where actor_id = {id};
delete from sessions where user_id = {id};
delete from notifications where user_id = {id};
delete from reactions where user_id = {id};
delete from events where user_id = {id};
delete from users where id = {id};
delete from user_versions where user_id = {id};
delete from ticket_versions where old ->> 'reporter_id' = '{id}';
delete from deliveries where payload #>> '{{user,id}}' = '{id}'"""
# How many users' addresses are anywhere, and the lowest id among them.
CENSUS = r"""
select count(distinct id), min(id) from (
    select substring(text from 'user(\d+)@')::int as id from (
        select email from users union all select body from tickets
        union all select details::text from audit_log union all select payload::text from deliveries
        union all select old::text from user_versions
        union all select old::text from ticket_versions
    ) texts (text)) ids"""
_HISTORY = """
create function keep_{0}() returns trigger language plpgsql as $$ begin
    insert into {0}_versions values (old.id, to_jsonb(old)); return null; end $$;
create trigger keep after update or delete on {0}s for each row execute function keep_{0}()"""


@dataclass(frozen=True)
class Helpdesk:
    """With 5,000 users, it has about 800,000 rows."""

    users: int

    @property
    def name(self) -> str:
        return f"helpdesk_{self.users}"

    def statements(self) -> list[str]:
        user = f"g % {self.users} + 1"
        email = f"'user' || {user} || '@example.com'"
        tables = {  # the columns, the rows for each user, and their values
            "users": ("email text not null", 1, "'user' || g || '@example.com'"),
            "sessions": ("user_id int not null references users", 6, user),
            "notifications": ("user_id int not null references users", 8, user),
            "reactions": ("user_id int not null references users", 4, user),
            "events": ("user_id int, props text", 80, f"{user}, md5(g::text)"),
            "tickets": (
                "reporter_id int references users, assignee_id int references users, body text",
                6,
                f"{user}, (g + 7) % {self.users} + 1, {email} || repeat(md5(g::text), 4)",
            ),
            "comments": (
                "author_id int references users, ip inet, body text",
                18,
                f"{user}, '10.0.0.0'::inet + g, repeat(md5(g::text), 3)",
            ),
            "audit_log": (
                "actor_id int, details jsonb",
                16,
                f"{user}, jsonb_build_object('email', {email}, 'target', g)",
            ),
            "deliveries": (
                "payload jsonb",
                12,
                f"jsonb_build_object('user', jsonb_build_object('id', {user}, 'email', {email}),"
                " 'pad', repeat(md5(g::text), 5))",
            ),
        }
        indexed = [f"{name} (user_id)" for name in ("sessions", "notifications", "reactions")]
        indexed += ["events (user_id)", "user_versions (user_id)", "audit_log (actor_id)"]
        indexed += ["tickets (reporter_id)", "tickets (assignee_id)", "comments (author_id)"]
        return [
            *(
                f"create table {name} (id int primary key, {columns}); insert into {name}"
                f" select g, {values} from generate_series(1, {each * self.users}) g"
                for name, (columns, each, values) in tables.items()
            ),
            *(
                f"create table {one}_versions as select id as {one}_id, to_jsonb({one}s) as old"
                f" from {one}s; {_HISTORY.format(one)}"
                for one in ("user", "ticket")
            ),
            *(f"create index on {one}" for one in indexed),
            "vacuum (freeze, analyze)",
        ]
