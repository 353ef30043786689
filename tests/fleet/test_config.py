import pytest

from pgdrain.config import parse
from pgdrain.errors import BadConfig
from tests.support.project import POLICY

TWO = {"eu": {"dsn_env": "EU"}, "us": {"dsn_env": "US"}}
SECRET = "arn:aws:secretsmanager:us-east-1:123456789012:secret:pgdrain-AbCdEf"


def test_each_database_gets_its_part_with_its_own_places_and_limits():
    config = parse(
        {
            "databases": TWO | {"us": {"dsn_env": "US", "lease": "5 s"}},
            "database": {"lease": "9 s", "history": "7 days"},
            "policies": {"p": POLICY | {"archive": "s3://acme-{database}/a"}},
            "jobs": {"j": {"sql": "select", "databases": ["eu"]}},
            "subjects": {"user": {"table": "users", "ledger": "l/{database}"}},
        }
    )

    eu, us = config.each
    assert (list(eu.jobs), list(us.jobs)) == (["j"], [])
    assert us.places == {"p": "s3://acme-us/a", "user": "l/us"}
    assert [one.database.lease.seconds for one in (eu, us)] == [9, 5]
    assert us.database.history == eu.database.history


def test_an_entry_inherits_a_login_unless_it_names_another_way():
    aws = {"iam_user": "drain", "iam_resource_id": "db-1", "dbname": "app"}
    entries = {"eu": {"host": "eu.example"}, "us": {"secret_arn": SECRET}}

    eu, us = (one.aws for one in parse({"aws": aws, "databases": entries}).each)

    assert (eu.iam_user, eu.host, us.iam_user, us.dbname) == ("drain", "eu.example", None, "app")


@pytest.mark.parametrize(
    ("sections", "words"),
    [
        ({"policies": {"p": POLICY | {"databases": ["eux"]}}}, "Did you mean eu?"),
        ({"policies": {"p": POLICY | {"databases": []}}}, "databases: is empty"),
        ({"policies": {"p": POLICY | {"databases": "eu"}}}, "a list of names"),
        ({"policies": {"p": POLICY | {"archive": "a"}}}, "eu and us would share the archive"),
        ({"policies": {"p": POLICY | {"archive": "a/{database}/.."}}}, "would share"),
        ({"subjects": {"u": {"table": "u", "ledger": "s3://acme/l"}}}, "would share the ledger"),
        ({"databases": {}, "policies": {"p": POLICY | {"archive": "{database}"}}}, "needs a fleet"),
        ({"databases": TWO | {"us": {"dsn_env": "EU"}}}, "eu has the same"),
        ({"databases": TWO | {"EU": {"dsn_env": "X"}}}, "another database has this name"),
        ({"databases": {"../x": {"dsn_env": "X"}}}, "Rename it"),
        ({"databases": {"eu": {}}}, "has no address"),
        ({"databases": {"eu": {"dsn": "secret"}}}, "use `dsn_env`"),
        ({"databases": {"eu": {"dsn_env": "postgres://u:secret@h"}}}, "names the variable"),
        ({"databases": {"eu": {"dsn_env": "X", "lease": "0 s"}}}, "[databases.eu] lease"),
        ({"databases": {f"d{n}": {"dsn_env": f"D{n}"} for n in range(101)}}, "limit is 100"),
    ],
)
def test_a_bad_fleet_is_refused_with_its_cause(sections, words):
    with pytest.raises(BadConfig) as refusal:
        parse({"databases": TWO} | sections)

    assert words in str(refusal.value)
    assert ":secret@" not in str(refusal.value)
