"""Applies and plans a policy whose time may be an expression."""

import json

import pytest

from pgdrain.errors import Refused
from tests.support.command import call
from tests.support.project import POLICY


def policy(**keys):
    usual = {key: value for key, value in POLICY.items() if key != "column"}
    return (usual if "expression" in keys else POLICY) | keys


def apply(project, database=None, **keys):
    return project.apply(policies={"p": policy(**keys)}, database=database or {})


def run(project, **keys):
    apply(project, **keys)
    return project.run(approve=True)


def plan(project, **keys):
    project.configure(policies={"p": policy(**keys)})
    return json.loads(call(project, "plan", "--json").stdout)["policies"][0]


def notice(described, code):
    (found,) = [one for one in described["notices"] if one["code"] == code]
    return found


def codes(described):
    return [one["code"] for one in described["notices"]]


def refusal(project, **keys):
    with pytest.raises(Refused) as raised:
        apply(project, **keys)
    return raised.value.notices[0]
