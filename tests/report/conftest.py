import json
from html import unescape

import pytest

from tests.support.command import call


@pytest.fixture
def report(project):
    """Returns the JSON, with the exit code, the page, and the findings of each level."""

    def make(*words):
        done = call(project, "report", "--out", "audit.html", "--json", *words)
        result = json.loads(done.stdout)
        page = (project.folder / "audit.html").read_text(encoding="utf-8")
        said = dict.fromkeys(("attention", "unproven", "earlier", "limit"), "")
        for one in result["findings"]:
            assert " ".join(one["text"].split()) in " ".join(unescape(page).split())
            said[one["level"]] += f"{one['text']}\n"
        return result | said | {"code": done.returncode, "page": " ".join(page.split())}

    return make
