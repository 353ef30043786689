"""VPC endpoints for SQS, Secrets Manager and S3, for subnets that have no NAT."""

import json

from aws_cdk import Annotations, Stack
from aws_cdk import aws_ec2 as ec2
from constructs import Construct

from pgdrain.config import Aws
from pgdrain_cdk.permissions import waive


def warn_of_missing(scope: Construct, vpc: ec2.IVpc, reads_secret: bool) -> None:
    """Warns if isolated subnets need an endpoint that no stack in this app creates."""
    services = [
        # Either a string, or an Fn::Join that includes the region.
        Stack.of(each).resolve(each.service_name)
        for each in scope.node.root.node.find_all()
        if isinstance(each, ec2.CfnVPCEndpoint) and each.vpc_id == vpc.vpc_id
    ]
    needed = ["sqs", "secretsmanager", "s3"] if reads_secret else ["sqs", "s3"]
    if missing := [name for name in needed if f'.{name}"' not in json.dumps(services)]:
        Annotations.of(scope).add_warning_v2(
            "pgdrain:noEndpoints",
            f"The subnets are isolated, and this app makes no endpoint for {', '.join(missing)}. "
            "Unless the VPC has them already, add them to it or to `endpoints` in [aws].",
        )


class Endpoints(Construct):
    def __init__(
        self, scope: Construct, id: str, aws: Aws, vpc: ec2.IVpc, subnets: ec2.SubnetSelection
    ) -> None:
        super().__init__(scope, id)
        if "s3" in aws.endpoints:  # The deploy function answers CloudFormation through S3.
            ec2.CfnVPCEndpoint(
                self,
                "s3",
                vpc_id=vpc.vpc_id,
                service_name=f"com.amazonaws.{Stack.of(self).region}.s3",
                vpc_endpoint_type="Gateway",
                route_table_ids=list(aws.route_table_ids),
            )
        if interfaces := [name for name in aws.endpoints if name != "s3"]:
            group = self._group(vpc)
            for name in interfaces:
                ec2.InterfaceVpcEndpoint(
                    self,
                    name,
                    vpc=vpc,
                    service=ec2.InterfaceVpcEndpointAwsService(name),
                    subnets=subnets,
                    security_groups=[group],
                    private_dns_enabled=True,  # SQS requires it.
                    open=False,  # `open=True` would need a lookup of the VPC's CIDR block.
                )

    def _group(self, vpc: ec2.IVpc) -> ec2.SecurityGroup:
        group = ec2.SecurityGroup(
            self, "Group", vpc=vpc, description="pgdrain endpoints", allow_all_outbound=False
        )
        group.add_ingress_rule(ec2.Peer.any_ipv4(), ec2.Port.HTTPS, "From the whole VPC")
        waive(
            group,
            "AwsSolutions-EC23",
            "Private DNS sends the whole VPC's calls to these endpoints, so a narrower rule would "
            "cut its other applications off. The endpoints have no public address.",
        )
        return group
