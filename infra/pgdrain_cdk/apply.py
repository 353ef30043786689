"""The custom resource through which `cdk deploy` migrates the schema and applies the config."""

import json
import re
from collections.abc import Iterator

from aws_cdk import CustomResource, Duration, RemovalPolicy
from constructs import Construct

from pgdrain.config import Config
from pgdrain_cdk.handler import Handler, Shared
from pgdrain_cdk.timing import DEPLOY_TIMEOUT

# An Update event holds both the old config and the new, and is limited to 1 MB, as is a template.
MAX_CONFIG_BYTES = 400_000
_EVENT_AGE = 60


def config_text(config: Config) -> str:
    """The config as ASCII JSON, escaped so that the CDK and CloudFormation substitute nothing."""
    text = json.dumps(config.to_apply(), separators=(",", ":"))
    return re.sub(r'"(?:[^"\\]|\\.)*+"|e\+', _escape_tokens, text)


def _escape_tokens(match: re.Match[str]) -> str:
    # Escaping `{` disarms `${Token[1]}`, `#{Token[1]}` and `{{resolve:...}}`. The CDK also encodes
    # tokens as numbers such as -1.888154589708815e+289, even inside strings, so `e+` goes too.
    if match[0] == "e+":
        return "e"
    return match[0].replace("{", r"\u007b").replace("e+", r"e\u002b")


def size_faults(config: Config) -> Iterator[str]:
    if (size := len(json.dumps(config_text(config)))) > MAX_CONFIG_BYTES:
        yield (
            f"Its policies and jobs take {size:,} bytes in the template, and the limit is "
            f"{MAX_CONFIG_BYTES:,}. Move long SQL into procedures, and large payloads into tables."
        )


class Apply(Construct):
    def __init__(self, scope: Construct, id: str, config: Config, shared: Shared) -> None:
        super().__init__(scope, id)
        self.handler = Handler(self, "Deploy", shared, DEPLOY_TIMEOUT)
        # A delayed or retried invocation could apply the new config after a rollback has restored
        # the old one.
        self.handler.function.configure_async_invoke(
            retry_attempts=0, max_event_age=Duration.seconds(_EVENT_AGE)
        )
        self.resource = CustomResource(
            self,
            "Config",
            resource_type="Custom::PgdrainConfig",
            service_token=self.handler.function.function_arn,
            service_timeout=Duration.seconds(_EVENT_AGE + DEPLOY_TIMEOUT + 60),
            # There is nothing to delete, and a retained resource gets no Delete event. So no
            # destroy or rollback waits for an answer from a function whose network is gone.
            removal_policy=RemovalPolicy.RETAIN,
            properties={
                "Config": config_text(config),
                # The handler ignores these two. A change in either causes an Update, so that new
                # code runs its migrations and a new database gets the config.
                "CodeHash": shared.asset.hash,
                "Login": shared.login.environment,
            },
        )
        self.resource.node.add_dependency(self.handler)
