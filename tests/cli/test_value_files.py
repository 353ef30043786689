import resource
import subprocess
import tracemalloc

import pytest

from pgdrain.errors import BadArgument
from pgdrain_cli import value_files
from pgdrain_cli.invocation import Invocation
from tests.support.command import call


@pytest.fixture
def read(tmp_path):
    def read(text, column="customer_id", **options):
        (tmp_path / "ids").write_bytes(text.encode())
        return value_files.read([str(tmp_path / "ids")], column, **options)

    return read


@pytest.mark.parametrize(
    "text",
    [
        "c1\nc2",
        "c1\rc2\r",
        "\ufeffc1\r\n\r\n \r\nc2\r\n",
        "  c1\t\n\tc2\u00a0\n",
        '"customer_id"\r\n"c1"\r\n "c2" \r\n',
        "Customer ID\nc1\nc2\n",
        "customer_id,,\nc1,,\n,,\nc2,,\n",
        ';;\n"customer_id";""\n"c1";""\n"";""\n"c2";""\n',
        "c1,\nc2, \n",
        " customer_id \n-------------\n c1\n c2\n(2 rows)\n\n",
        " id \n────\n c1\n c2\n(2 Zeilen)\n",
        "customer_id\nc1\nc2\n(2 rows)\n",
    ],
)
def test_a_file_gives_the_values_that_a_person_sees_in_it(read, text):
    assert read(text) == ["c1", "c2"]


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ('" c1 "\n"say ""hi"""\n"a,b|c"\n"\'x\'"', [" c1 ", 'say "hi"', "a,b|c", "'x'"]),
        (' x \n---\n "a", b\n 1,234\n(2 rows)', ['"a", b', "1,234"]),
        ("Acme Inc\nO'Neil\nGlobex", ["Acme Inc", "O'Neil", "Globex"]),
        (" id  \n-----\n   1\n 200\n(2 rows)", ["1", "200"]),
        ("1,\n2,\n3", ["1", "2", "3"]),
        ("007\n-7\n1.5\n12e34", ["007", "-7", "1.5", "12e34"]),
        ("10.100.200.123\n2024-02-01", ["10.100.200.123", "2024-02-01"]),
        ("customer_id\nguest\n1\n2", ["guest", "1", "2"]),
    ],
)
def test_odd_values_stay_as_they_are(read, text, values):
    assert read(text) == values


def test_verbatim_takes_each_line_as_it_stands(read):
    lines = ["customer_id", ' "c1" ', "1,234", "auth0|7", " ", "(2 rows)"]
    assert read("\r\n".join(lines), verbatim=True) == lines


@pytest.mark.parametrize(
    ("text", "line", "fault"),
    [
        *[
            (f"c1\n\n{odd}\n", 3, "is not one plain value")
            for odd in [
                *["c2,Acme", "c2;Acme", "c2\tAcme", "c2 | Acme", "c2   Acme", ",c2", '"c2","Acme"'],
                *['"c2', 'c2"', '="007"', "'c2'", "'007", "“c2”", "- c2", "2. c2", "1,234"],
            ]
        ],
        *[
            (f"1\n{odd}\n", 2, "reformatted by a spreadsheet")
            for odd in [
                *['"1,234"', "1.234", "1.234.567.890", "1 234", "1\u202f234", "1'234", "12.0"],
                *["1.2E+07", '"1,2E+07"', "1E+15", "01/02/24", "1.2.2024 10:00", "#N/A", "#REF!"],
            ]
        ],
        ("Case 17\ncustomer_id\nc1", 2, "Remove any title"),
        ("customer_id\nc1\ncustomer_id\nc2", 3, "a second header"),
        ("Held for case 17\n\nc1\nc2", 1, "looks like a title"),
        ("id\n1\n2", 1, "the header of another column"),
        ("Held\n id \n----\n c1\n(1 row)", 3, "Remove the title"),
        (" id | name \n----+------\n  1 | Acme\n(1 row)", 1, "Keep one column"),
        (" id \n----\n c1\n \n(2 rows)", 5, "does not match the number of values"),
        (" id \n----\n a +\n b\n(1 row)", 5, "does not match the number of values"),
        (" id \n----\n c1\n(1 row)\n\n c2", 6, "comes after psql's count"),
        (" id \n----\n c1\n c2 \n(2 rows)", 4, "may be part of the value"),
        ("c1\nc2&amp;", 2, "may be part of a value"),
        ('c1""', 1, "is not one plain value"),
        ('c1\n""', 2, "an empty cell or the empty text"),
        ("c1\n\ufeffc2", 2, "invisible character"),
        ("c1\nc2\u200b", 2, "invisible character"),
        ("c\x001\x00", 1, "UTF-8"),
        ("c1\n" + "é" * 501, 2, "over 1,000 bytes"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_line_that_is_in_doubt_is_refused_by_its_number(read, text, line, fault):
    with pytest.raises(BadArgument, match=f"^--file: line {line} of .*{fault}"):
        read(text)


@pytest.mark.parametrize("text", ["", "\n \n", "customer_id\n", " id \n----\n(0 rows)\n"])
def test_a_file_without_values_is_refused(read, text):
    with pytest.raises(BadArgument, match="has no value"):
        read(text)


def test_files_are_counted_together_before_their_values_are_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(value_files, "MOST_VALUES", 3000)
    monkeypatch.setattr(value_files, "_IN_MEMORY_BYTES", 1000)
    (tmp_path / "ids").write_text(("x" * 1000 + "\n") * 2000)
    assert len(value_files.read([str(tmp_path / "ids")], "id")) == 2000
    tracemalloc.start()
    try:
        with pytest.raises(BadArgument, match=r"line 1001 .* past the limit"):
            value_files.read([str(tmp_path / "ids")] * 2, "id")
        assert tracemalloc.get_traced_memory()[1] < 500_000
    finally:
        tracemalloc.stop()


def test_empty_lines_have_a_limit_too(read, monkeypatch):
    monkeypatch.setattr(value_files, "_MOST_LINES", 10)
    with pytest.raises(BadArgument, match=r"line 11 .* past the limit"):
        read("\n" * 100)


@pytest.mark.slow
def test_an_endless_line_on_standard_input_is_refused(project):
    def limit_memory():
        resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))

    add = ("exempt", "add", "t", "id", "--file", "-", "--reason", "Audit")
    process = project.spawn(*add, stdin=subprocess.PIPE, preexec_fn=limit_memory)
    with pytest.raises(BrokenPipeError):
        while True:
            process.stdin.write("1" * 65536)
    assert process.wait() == 2
    assert "line 1 of standard input" in process.stderr.read()


@pytest.mark.parametrize("form", ["--csv", "--no-align", "--tuples-only", "--pset=border=1"])
def test_what_psql_saves_holds_its_rows_and_ends_the_hold(project, form):
    project.table(expired=12, live=0)
    project.sql("alter table t add name text; update t set name = 'é ' || id")
    project.policy()
    query = "select name from t where id > 8"
    psql = [project.postgres.program("psql"), "-X", form, "-c", query, project.dsn]
    (project.folder / "ids").write_bytes(subprocess.check_output(psql))
    words = ("t", "name", "--file", "ids", "--reason", "Audit")

    assert call(project, "exempt", "add", *words).returncode == 0
    project.run(workers=1)
    assert project.value("select array_agg(id order by id) from t") == [9, 10, 11, 12]
    assert call(project, "exempt", "remove", *words).returncode == 0
    assert project.do("exempt.list") == []


@pytest.mark.parametrize(("flags", "only"), [((), False), (("--only",), True)])
def test_only_reaches_the_operation_when_it_is_given(project, monkeypatch, flags, only):
    def perform(self, operation, result, **arguments):
        raise BadArgument(f"only={arguments.get('only')}")

    monkeypatch.setattr(Invocation, "perform", perform)
    done = call(project, "exempt", "add", "t", "id", 1, "--reason", "Audit", *flags)
    assert done.stderr == f"only={only}\n"
