"""The one asset that all four functions run."""

from pathlib import Path

import jsii
from aws_cdk import Annotations, AssetHashType, BundlingOptions, DockerImage, ILocalBundling
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_s3_assets as assets
from constructs import Construct

from pgdrain.config import Config
from pgdrain.errors import Refused
from pgdrain_cdk.bundle import Bundle


@jsii.implements(ILocalBundling)
class _Builder:
    def __init__(self, bundle: Bundle) -> None:
        self.bundle = bundle
        self.refusal: Refused | None = None

    def try_bundle(self, output_dir: str, *_: object, **__: object) -> bool:
        try:
            self.bundle.build(Path(output_dir))
        except Refused as error:
            # Keep the error, because it loses its type when it passes through the CDK's Node side.
            self.refusal = error
            raise
        return True


class Asset(Construct):
    def __init__(
        self, scope: Construct, id: str, config: Config, more_files: dict[str, bytes]
    ) -> None:
        super().__init__(scope, id)
        builder = _Builder(Bundle(config, more_files))
        try:
            # Given the hash up front, the CDK skips the build when cdk.out already holds it.
            asset = assets.Asset(
                self,
                "Code",
                path=str(Path(__file__).parent / "bundle"),  # Must exist, but is not read.
                asset_hash_type=AssetHashType.CUSTOM,
                asset_hash=builder.bundle.digest,
                bundling=BundlingOptions(local=builder, image=DockerImage.from_registry("unused")),
            )
        except RuntimeError:
            if builder.refusal:
                raise builder.refusal from None
            raise
        self.hash = asset.asset_hash
        self.code = lambda_.Code.from_bucket_v2(asset.bucket, asset.s3_object_key)
        # The object needs no version, as its key is its hash.
        Annotations.of(self).acknowledge_warning(
            "@aws-cdk/aws-lambda:codeFromBucketObjectVersionNotSpecified"
        )
