"""`pgdrain.toml`: its sections, and how it is read."""

from pgdrain.config.aws import Aws
from pgdrain.config.models import Config, JobSpec, Limits, Policy, from_json, to_json
from pgdrain.config.reader import load, parse
from pgdrain.config.subjects import Subject
from pgdrain.config.units import Duration, Size

__all__ = [
    "Aws",
    "Config",
    "Duration",
    "JobSpec",
    "Limits",
    "Policy",
    "Size",
    "Subject",
    "from_json",
    "load",
    "parse",
    "to_json",
]
