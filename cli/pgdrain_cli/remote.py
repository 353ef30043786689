"""`--stack`: performs an operation in the deployed stack's control function."""

from __future__ import annotations

import base64
import gzip
import json
import os
import sys
import time
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import boto3
from botocore import exceptions as aws
from botocore.config import Config

from pgdrain.errors import Code, Notice, PgdrainError, Refused, Unreachable, WrongDatabase
from pgdrain.operations import version
from pgdrain_cli.choosing import Fleet

if TYPE_CHECKING:
    from mypy_boto3_lambda import LambdaClient
    from mypy_boto3_lambda.type_defs import InvocationResponseTypeDef

_KINDS = {kind.__name__: kind for kind in (Refused, Unreachable, WrongDatabase)}
_NOT_SET_UP = (
    aws.NoCredentialsError,
    aws.PartialCredentialsError,
    aws.ProfileNotFound,
    aws.NoRegionError,
    aws.InvalidRegionError,
)
# Lambda returns these errors while it reactivates an idle function. The function has not run yet,
# so it is safe to invoke it again.
_WAKING = (
    "CodeArtifactUserDeletedException",
    "CodeArtifactUserPendingException",
    "ENINotReadyException",
    "ResourceConflictException",
    "ResourceNotReadyException",
)
_CANNOT_START = (
    "CodeArtifactUserFailedException",
    "EC2AccessDeniedException",
    "EC2ThrottledException",
    "EC2UnexpectedException",
    "ENILimitReachedException",
    "InvalidSecurityGroupIDException",
    "InvalidSubnetIDException",
    "SubnetIPAddressLimitReachedException",
)
_SEE_STATE = "See its state and the reason in the Lambda console, mend that, and try again."
_WAKE_MINUTES = 10
_SECONDS_BETWEEN_CALLS = 5
_failure, _refusal = (partial(kind, code=Code.AWS_ERROR) for kind in (PgdrainError, Refused))


def fleet(stack: str) -> Fleet:
    """It has no names if the stack serves one database."""
    about = _require_up_to_date(stack)
    return Fleet(about.get("databases", []), about.get("only_in", {}))


def perform(
    stack: str,
    operation: str,
    arguments: dict[str, Any],
    by: str | None = None,
    database: str | None = None,
) -> Any:
    _require_up_to_date(stack)
    event = {"operation": operation, "arguments": arguments, "by": by}
    answer = _ask(stack, event | ({"database": database} if database else {}))
    if "error" in answer:
        causes = [Notice(**one) for one in answer["notices"]]
        kind = _KINDS.get(answer["kind"], PgdrainError)
        raise kind(answer["error"], code=answer["code"], causes=causes)
    if "gzipped_result" in answer:
        return json.loads(gzip.decompress(base64.b64decode(answer["gzipped_result"])))
    return answer["result"]


@cache
def _require_up_to_date(stack: str) -> Any:
    """Older code could carry out the same request with another meaning, such as a weaker hold."""
    answer = _ask(stack, {"operation": "version", "arguments": {}})
    if "result" not in answer or version.is_older(answer["result"]):
        raise Refused(
            f"The stack {stack} runs an older pgdrain than this command, so nothing was done. "
            f"Deploy first: run `cdk deploy` with this version, {version.version()['release']}.",
            code=Code.WRONG_VERSION,
        )
    return answer["result"]


def _ask(stack: str, event: dict[str, Any]) -> Any:
    # With ensure_ascii off, text that is not valid UTF-8 fails to encode here, just as it does when
    # a command connects to the database directly.
    request = json.dumps(event, ensure_ascii=False)
    try:
        response = _invoke_once_awake(stack, request.encode())
        answer = json.load(response["Payload"])
    except (aws.BotoCoreError, aws.ClientError) as error:
        raise _explain(stack, error) from None
    if "FunctionError" in response:
        raise _failure(
            f"The control function of {stack} failed: {answer.get('errorMessage')}. "
            "See the function's log.",
        )
    return answer


def _invoke_once_awake(stack: str, request: bytes) -> InvocationResponseTypeDef:
    """Retries while the function is inactive. Polling its state would need another permission."""
    client, function = _control_function(stack)
    deadline = None
    while True:
        try:
            return client.invoke(FunctionName=function, Payload=request)
        except aws.ClientError as error:
            if _code(error) not in _WAKING:
                raise
            if deadline is None:
                deadline = time.monotonic() + _WAKE_MINUTES * 60
                print(
                    f"Lambda is waking the control function of {stack}. "
                    f"Waiting up to {_WAKE_MINUTES} minutes for it.",
                    file=sys.stderr,
                )
            elif time.monotonic() >= deadline:
                raise _failure(
                    f"The control function of {stack} did not wake in {_WAKE_MINUTES} minutes, so "
                    f"the command was not carried out. Lambda says {_code(error)} of {function}. "
                    f"{_SEE_STATE}",
                ) from None
        time.sleep(_SECONDS_BETWEEN_CALLS)


def _code(error: aws.BotoCoreError | aws.ClientError) -> str | None:
    return error.response["Error"].get("Code") if isinstance(error, aws.ClientError) else None


def _explain(stack: str, error: aws.BotoCoreError | aws.ClientError) -> PgdrainError:
    said = str(error).rstrip(".")
    if isinstance(error, _NOT_SET_UP):
        return _refusal(f"{said}. Set AWS_PROFILE and AWS_REGION as for `cdk deploy`.")
    if _code(error) in _CANNOT_START:
        cure = f"Lambda cannot start the function. {_SEE_STATE}"
    elif _code(error) == "TooManyRequestsException":
        cure = "The account is at its limit of running Lambdas. Try again."
    elif isinstance(error, aws.ConnectionError):
        cure = "Check this machine's network, and the region."
    elif isinstance(error, aws.HTTPClientError):
        cure = f"The command may have been carried out. See `pgdrain status --stack {stack}`."
    else:
        cure = (
            "Check that your AWS login has not expired, and that it allows "
            "cloudformation:DescribeStacks, and lambda:InvokeFunction on the control function."
        )
    return _failure(f"Cannot call the stack {stack}: {said}. {cure}")


@cache
def _control_function(stack: str) -> tuple[LambdaClient, str]:
    # The CDK prefers AWS_REGION, but boto3 ignores it unless it is passed in.
    session = boto3.Session(region_name=os.environ.get("AWS_REGION") or None)
    try:
        (found,) = session.client("cloudformation").describe_stacks(StackName=stack)["Stacks"]
    except aws.ClientError as error:
        if error.response["Error"]["Code"] != "ValidationError":
            raise
        raise _refusal(
            f"There is no stack {stack} in {session.region_name}. Check the name, AWS_PROFILE "
            "and AWS_REGION.",
        ) from None
    outputs = [o for o in found.get("Outputs", []) if "ControlFunction" in o["OutputKey"]]
    if len(outputs) != 1:
        raise _refusal(
            f"The stack {stack} ({found['StackStatus']}) holds {len(outputs)} pgdrain deployments, "
            "and --stack needs exactly one. Name a stack whose `cdk deploy` of pgdrain succeeded.",
        )
    patient = Config(  # type: ignore[call-arg]  # The stubs lack the two times of the keepalive.
        connect_timeout=10,
        read_timeout=910,
        retries={"total_max_attempts": 1},  # The first invocation may still be running.
        tcp_keepalive=True,  # A NAT gateway drops a connection that is idle for 350 seconds.
        tcp_keepalive_idle=60,
        tcp_keepalive_interval=30,
    )
    return session.client("lambda", config=patient), outputs[0]["OutputValue"]
