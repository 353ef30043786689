"""The CA certificates with which the functions verify the database's TLS certificate."""

import hashlib
import ssl
from importlib import resources
from pathlib import Path

from pgdrain.config import Aws, Config
from pgdrain.errors import BadConfig

CA_FILE = "pgdrain-ca.pem"
DOWNLOAD = "https://truststore.pki.rds.amazonaws.com/global/global-bundle.pem"


def ca_file(aws: Aws, in_a_fleet: bool) -> str:
    """Each database trusts only its own bundle."""
    own = hashlib.sha256(str(aws.ca_bundle).encode()).hexdigest()[:8]
    return f"pgdrain-ca-{own}.pem" if in_a_fleet else CA_FILE


def ca_files(config: Config) -> dict[str, bytes]:
    named = {ca_file(one.aws, bool(config.databases)): one for one in config.each}
    return {name: certificates(one) for name, one in named.items()}


def certificates(config: Config) -> bytes:
    if not config.aws.ca_bundle:
        # Default to the public roots that the AWS SDK trusts. They cover RDS Proxy but not RDS
        # itself, so a deploy that connects directly fails instead of skipping verification.
        return (resources.files("botocore") / "cacert.pem").read_bytes()
    path = (config.folder or Path.cwd()) / config.aws.ca_bundle
    cure = f"For RDS, download {DOWNLOAD}"
    try:
        pem = path.read_bytes()
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(path)
    except ssl.SSLError:
        raise BadConfig(f"[aws] ca_bundle: {path} holds no PEM certificate. {cure}") from None
    except OSError as error:
        raise BadConfig(f"[aws] ca_bundle: cannot read {path}: {error.strerror}. {cure}") from None
    if b"PRIVATE KEY" in pem:
        raise BadConfig(f"[aws] ca_bundle: {path} holds a private key. Give certificates alone.")
    return pem
