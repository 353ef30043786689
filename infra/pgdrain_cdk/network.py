"""The functions' network: their VPC, subnets and security groups, and its endpoints."""

import json
from collections.abc import Iterator, Sequence

from aws_cdk import Annotations, Stack
from aws_cdk import aws_ec2 as ec2
from constructs import Construct

from pgdrain.config import Aws, Config
from pgdrain_cdk.at_synth import at_synth
from pgdrain_cdk.permissions import waive

_NEED_A_VPC = (
    "subnet_ids",
    "security_group_ids",
    "database_security_group_ids",
    "endpoints",
    "route_table_ids",
)


def network_faults(config: Config, vpc_given: bool, subnets_given: bool) -> Iterator[str]:
    aws, each = config.aws, [config.aws, *(one.aws for one in config.databases.values())]
    if not vpc_given and not aws.vpc_id:
        if keys := [key for key in _NEED_A_VPC if any(getattr(one, key) for one in each)]:
            yield f"[aws] vpc_id: is missing, and `{keys[0]}` needs it. Add it."
    elif not (vpc_given or subnets_given or aws.subnet_ids):
        yield "[aws] subnet_ids: is missing. Name the VPC's private subnets, one for each zone."
    if "s3" in aws.endpoints and not aws.route_table_ids:
        yield '[aws] route_table_ids: is missing, and the "s3" endpoint needs the subnets\' tables.'
    if aws.route_table_ids and "s3" not in aws.endpoints:
        yield '[aws] route_table_ids: serves only the "s3" endpoint. Add that, or remove this.'


class Network(Construct):
    """Arguments override the config. Nothing is looked up in the AWS account."""

    def __init__(
        self,
        scope: Construct,
        id: str,
        config: Config,
        *,
        vpc: ec2.IVpc | None,
        subnets: ec2.SubnetSelection | None,
        security_groups: Sequence[ec2.ISecurityGroup] | None,
        database: ec2.IConnectable | None,
        reads_secret: bool,
    ) -> None:
        super().__init__(scope, id)
        aws, each = config.aws, [one.aws for one in config.each]
        ways_in = {
            (id, one.port or 5432): 0 for one in each for id in one.database_security_group_ids
        }
        # The CDK requires zones, but uses them only to choose subnets when none are named.
        self.vpc = vpc or ec2.Vpc.from_vpc_attributes(
            self, "Vpc", vpc_id=aws.vpc_id or "", availability_zones=["unused"]
        )
        named = [self._subnet(subnet_id) for subnet_id in aws.subnet_ids]
        self.subnets = subnets or ec2.SubnetSelection(subnets=named or None)
        self.security_groups = list(security_groups or map(self._group, aws.security_group_ids))
        if not self.security_groups:
            self.security_groups = [
                ec2.SecurityGroup(self, "Functions", vpc=self.vpc, description="pgdrain functions")
            ]
            if not (database or ways_in):
                Annotations.of(self).add_warning_v2(
                    "pgdrain:noWayIntoDatabase",
                    "The functions get a new security group, and no rule lets it into the "
                    "database. Set `database_security_group_ids` in [aws], or name a group that "
                    "is already let in with `security_group_ids`.",
                )
        if database:
            self._open_database(aws, database)
        for group_id, port in () if database else ways_in:
            id = f"Into-{group_id}" + f"-{port}" * bool(config.databases)
            self._allow(id, group_id, ec2.Port.tcp(port))
        Endpoints(self, "Endpoints", aws, self.vpc, self.subnets)
        if vpc and self._is_isolated():
            at_synth(self, lambda: warn_of_missing(self, vpc, reads_secret))

    def _is_isolated(self) -> bool:
        if not (isolated := {subnet.subnet_id for subnet in self.vpc.isolated_subnets}):
            return False
        chosen = self.vpc.select_subnets(
            availability_zones=self.subnets.availability_zones,
            subnet_filters=self.subnets.subnet_filters,
            subnet_group_name=self.subnets.subnet_group_name,
            subnet_type=self.subnets.subnet_type,
            subnets=self.subnets.subnets,
        )
        return isolated.issuperset(chosen.subnet_ids)

    def _allow(self, id: str, group_id: str, port: ec2.Port) -> None:
        """Adds the ingress rule in this stack, so that the group's stack never depends on it."""
        rule = port.to_rule_json()
        ec2.CfnSecurityGroupIngress(
            self,
            id,
            group_id=group_id,
            source_security_group_id=self.security_groups[0].security_group_id,
            ip_protocol="tcp",
            from_port=rule["fromPort"],
            to_port=rule["toPort"],
            description="From pgdrain",
        )

    def _open_database(self, aws: Aws, database: ec2.IConnectable) -> None:
        port = ec2.Port.tcp(aws.port or 5432)
        if not aws.port:
            port = database.connections.default_port or port
        for n, group in enumerate(database.connections.security_groups):
            self._allow(f"IntoDatabase{n}", group.security_group_id, port)

    def _subnet(self, subnet_id: str) -> ec2.ISubnet:
        subnet = ec2.Subnet.from_subnet_id(self, subnet_id, subnet_id)
        Annotations.of(subnet).acknowledge_warning("@aws-cdk/aws-ec2:noSubnetRouteTableId")
        return subnet

    def _group(self, group_id: str) -> ec2.ISecurityGroup:
        return ec2.SecurityGroup.from_security_group_id(self, group_id, group_id)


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
    """For subnets that have no NAT."""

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
