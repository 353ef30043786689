"""Sends CloudFormation the response to a custom resource's request."""

import json
from typing import Any

import urllib3

_MAX_BYTES = 4096


def answer(event: dict[str, Any], failure: str | None) -> None:
    response = {key: event[key] for key in ("StackId", "RequestId", "LogicalResourceId")} | {
        # Keep the id the same. A new one would make CloudFormation delete the old resource.
        "PhysicalResourceId": event.get("PhysicalResourceId", "pgdrain-config"),
        "Status": "FAILED" if failure else "SUCCESS",
        "Reason": failure or "",
    }
    while len(body := json.dumps(response).encode()) > _MAX_BYTES:
        kept = response["Reason"][: len(response["Reason"]) * 3 // 4]
        response["Reason"] = f"{kept}... The function's log has the rest."
    urllib3.request(
        "PUT",
        event["ResponseURL"],
        body=body,
        headers={"Content-Type": ""},  # The presigned URL is signed for an empty content type.
        timeout=10,
        retries=urllib3.Retry(5, backoff_factor=0.5, status_forcelist=range(400, 600)),
    )
