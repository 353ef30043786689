"""What goes into the asset. Only the packages' installation is left out here."""

from importlib import metadata

import pytest

from pgdrain.errors import Refused
from pgdrain_cdk.bundle import Bundle, build
from pgdrain_cdk.bundle.pins import installed_versions, own_requirements
from pgdrain_cdk.bundle.sources import Sources
from pgdrain_cdk.bundle.trust import certificates
from tests.infra.templates import config
from tests.infra.tls import authority


def project(folder, files, handler="digest:send", **aws):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return config(folder, jobs={"digest": {"handler": handler}}, **aws)


def shipped(config):
    return {file.relative_to(config.folder).as_posix() for file in Sources(config).files}


@pytest.fixture(autouse=True)
def _no_uv(monkeypatch):
    def install(self, target):
        (target / "psycopg").mkdir(parents=True)

    monkeypatch.setattr(Bundle, "_install", install)
    monkeypatch.setattr(build, "_interpreter", lambda version: None)


def test_a_handler_brings_the_local_code_that_it_imports_and_nothing_else(tmp_path):
    wanted = {
        "digest.py": "import json, util\nfrom mail import send\ndef f():\n  from lib import late",
        "util.py": "import digest",
        "mail/__init__.py": "from . import send",
        "mail/send.py": "from .parts.body import text",
        "mail/parts/body.py": "from ..send import x\nimport settings",
        "mail/weekly.html": "",
        "lib/late.py": "",
        "settings.py": "",
    }
    others = {"app.py": "", "lib/unused.py": "", "notes.txt": ""}
    assert shipped(project(tmp_path, wanted | others)) == wanted.keys()


@pytest.mark.parametrize("aws", [{}, {"include": ["**/*"]}])
def test_secrets_and_build_output_never_ship(tmp_path, aws):
    junk = (".env", "prod.env", ".env.local", "tls.key", ".venv/a.py", "env/pyvenv.cfg", "env/a.py")
    junk += ("cdk.out/a.py", "node_modules/a.js", "__pycache__/a.pyc", ".git/config")
    files = {f"{top}{name}": "" for name in junk for top in ("", "digest/")}
    settings = project(tmp_path, files | {"digest/__init__.py": ""}, **aws)
    (tmp_path / "digest/settings.txt").symlink_to(tmp_path / ".env")
    assert shipped(settings) == {"digest/__init__.py"}


def test_include_adds_files_and_folders(tmp_path):
    files = {"digest.py": "", "a.sql": "", "templates/en/weekly.html": ""}
    assert shipped(project(tmp_path, files, include=["*.sql", "templates"])) == files.keys()


@pytest.mark.parametrize(
    ("files", "aws", "message"),
    [
        ({}, {}, r"\[jobs.digest\] handler needs the module digest"),
        ({"digest.py": "import httpx"}, {}, r"digest.py needs the module httpx.*`requirements`"),
        ({"digest.py": "import a.gone", "a/__init__.py": ""}, {}, "needs the module a.gone"),
        ({"digest.py": "def send(:"}, {}, r"Cannot read .*digest.py.*line 1"),
        ({"digest.py": "import email", "email.py": ""}, {}, "would hide Python's own email"),
        ({"digest.py": "import psycopg", "psycopg.py": ""}, {}, "name of a package in the asset"),
        ({"digest.py": ""}, {"include": ["../x"]}, "must name files inside"),
        ({"digest.py": "", ".env": ""}, {"include": [".env"]}, "matches nothing"),
    ],
)
def test_a_job_that_could_not_run_is_refused_before_the_deploy(tmp_path, files, aws, message):
    with pytest.raises(Refused, match=message):
        Bundle(project(tmp_path, files, **aws)).build(tmp_path / ".out")


def test_an_import_that_may_never_run_need_not_be_there(tmp_path):
    code = (
        "import psycopg.sql\nfrom pgdrain import Job\ntry:\n  import ujson\nexcept ImportError: ..."
    )
    Bundle(project(tmp_path, {"digest.py": code})).build(tmp_path / ".out")
    assert (tmp_path / ".out/digest.py").read_text() == code


def test_an_asset_that_lambda_would_not_take_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(build, "MAX_BYTES", 1000)
    with pytest.raises(Refused, match="Trim `requirements` or `include`"):
        Bundle(config()).build(tmp_path)


def test_the_hash_follows_what_ships_and_nothing_else(tmp_path):
    def digest(folder, code="", **aws):
        return Bundle(project(tmp_path / folder, {"digest.py": code}, **aws)).digest

    first = digest("a")
    assert digest("elsewhere", workers=9) == first
    changed = [
        digest("a", "x = 1"),
        digest("a", architecture="x86_64"),
        digest("a", python_version="3.12"),
        digest("a", requirements=["six"]),
    ]
    assert len({first, *changed}) == 5


def test_packages_are_pinned_to_the_installed_ones_and_leave_out_the_commands():
    pins = dict(pin.split("==") for pin in installed_versions(own_requirements()))
    for name in ("psycopg-binary", "botocore", "python-dateutil", "aws-lambda-powertools"):
        assert pins[name] == metadata.version(name)
    assert not pins.keys() & {"click", "rich", "aws-cdk-lib", "moto", "pydantic"}
    assert "prometheus-client" not in pins


def test_with_no_bundle_the_roots_of_rds_proxy_are_trusted():
    assert b"Amazon Root CA 1" in certificates(config())


def test_a_named_bundle_is_all_that_is_trusted(tmp_path):
    (tmp_path / "rds.pem").write_bytes(pem := authority().pem)
    assert certificates(config(tmp_path, ca_bundle="rds.pem")) == pem


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "cannot read .*download https://"),
        (b"<html>403</html>", "holds no PEM certificate"),
        ((ca := authority()).pem + ca.key_pem, "holds a private key"),
    ],
    ids=["missing", "not a certificate", "with a key"],
)
def test_a_bad_bundle_is_refused(tmp_path, content, message):
    if content:
        (tmp_path / "rds.pem").write_bytes(content)
    with pytest.raises(Refused, match=message):
        certificates(config(tmp_path, ca_bundle="rds.pem"))
