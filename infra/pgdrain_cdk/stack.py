"""Puts the parts together: tick -> trigger -> queue -> worker, and what watches them."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from aws_cdk import CfnOutput, Environment, Stack, Tags
from aws_cdk import aws_ec2 as ec2
from aws_cdk import aws_secretsmanager as secretsmanager
from aws_cdk import aws_sns as sns
from constructs import Construct

from pgdrain.config import Config, load
from pgdrain.errors import BadConfig
from pgdrain_cdk import timing
from pgdrain_cdk.apply import Apply, size_faults
from pgdrain_cdk.archives import allow_archives, archive_faults
from pgdrain_cdk.asset import Asset
from pgdrain_cdk.dashboard import Dashboard
from pgdrain_cdk.handler import Handler, Shared
from pgdrain_cdk.login import login_faults, logins
from pgdrain_cdk.network import Network, network_faults
from pgdrain_cdk.paging import Paging
from pgdrain_cdk.queues import Queues
from pgdrain_cdk.tick import KeepAwake, Tick


class Pgdrain(Construct):
    """All of pgdrain, for any stack. Arguments override the matching keys in `[aws]`.

    `database` is an instance, a cluster, a proxy or a security group. It gets an ingress rule for
    the functions, which connect to its endpoint unless `[aws]` has a `host`. To give jobs other
    AWS permissions, grant them to the attribute `worker`.
    """

    def __init__(
        self,
        scope: Construct,
        id: str,
        *,
        config: Config | str | PathLike[str],
        vpc: ec2.IVpc | None = None,
        subnets: ec2.SubnetSelection | None = None,
        security_groups: Sequence[ec2.ISecurityGroup] | None = None,
        database: ec2.IConnectable | None = None,
        secret: secretsmanager.ISecret | None = None,
        topic: sns.ITopic | None = None,
    ) -> None:
        config = _loaded(config)
        aws = config.aws
        if faults := [
            *timing.job_faults(config),
            *size_faults(config),
            *archive_faults(config),
            *login_faults(config, secret_given=bool(secret), database_given=bool(database)),
            *network_faults(config, vpc_given=bool(vpc), subnets_given=bool(subnets)),
        ]:
            raise BadConfig("\n  ".join(["The config cannot be deployed:", *faults]))
        if (subnets or security_groups or database) and not (vpc or aws.vpc_id):
            raise BadConfig(
                "`subnets`, `security_groups` and `database` need a `vpc`. Pass it too."
            )
        super().__init__(scope, id)
        self._require_one_per_stack()

        queues = Queues(self, "Queues", config)
        login = logins(self, config, secret, database)
        environment = login.environment | {
            "PGDRAIN_QUEUE_URL": queues.ranges.queue_url,
            "PGDRAIN_STACK": Stack.of(self).stack_name,
            "PGDRAIN_WORKERS": str(aws.workers),
            "PGDRAIN_TICK_SECONDS": str(int(aws.tick.seconds)),
        }
        network = None
        if vpc or aws.vpc_id:
            network = Network(
                self,
                "Network",
                config,
                vpc=vpc,
                subnets=subnets,
                security_groups=security_groups,
                database=database,
                reads_secret=bool(secret) or any(one.aws.secret_arn for one in config.each),
            )
        shared = Shared(aws, Asset(self, "Asset", config, login.files), login, network, environment)

        apply = Apply(self, "Apply", config, shared)
        for needed in (network, vpc, database, secret, *(security_groups or ())):
            if needed and hasattr(needed, "node"):  # `database` need not be a construct.
                apply.resource.node.add_dependency(needed)
        trigger = Handler(self, "Trigger", shared, timing.TRIGGER_TIMEOUT)
        worker = Handler(self, "Worker", shared, timing.worker_timeout(config))
        control = Handler(self, "Control", shared, timing.CONTROL_TIMEOUT)
        tick = Tick(self, "Tick", trigger.function, int(aws.tick.seconds))
        _connect(trigger, queues, worker, aws.workers)
        allow_archives(config, worker, control)
        for handler in (trigger, worker, control, apply.handler):
            handler.finish()
        # Migrate before updating the functions. Old code stops by itself on the new schema, and
        # new code cannot use the old one.
        for later in (trigger.function, worker.function, control.function, tick):
            later.node.add_dependency(apply.resource)
        KeepAwake(
            self,
            "KeepAwake",
            deploy=apply.handler.function,
            control=control.function,
            queue=queues.ranges,
        )

        paging = Paging(self, "Alarms", config, queues, topic)
        for alarm in paging.alarms:
            # Delete the alarms before the tick, or `cdk destroy` would set off the no-tick alarm.
            alarm.node.add_dependency(tick)
        handlers = [trigger, worker, control, apply.handler]
        Dashboard(self, "Dashboard", paging.alarm_names, queues, handlers, login.is_a_fleet)
        for name, value in aws.tags.items():
            Tags.of(self).add(name, value)

        self.trigger, self.worker, self.control = (h.function for h in (trigger, worker, control))
        self.queue, self.dead_letter_queue = queues.ranges, queues.dead_letters
        self.topic, self.alarms, self.applied = paging.topic, paging.alarms, apply.resource
        CfnOutput(self, "ControlFunction", value=self.control.function_name)
        CfnOutput(self, "QueueUrl", value=self.queue.queue_url)
        CfnOutput(self, "DeadLetterQueueUrl", value=self.dead_letter_queue.queue_url)
        CfnOutput(self, "AlarmTopic", value=self.topic.topic_arn)

    def _require_one_per_stack(self) -> None:
        stack = Stack.of(self)
        if stack.node.try_find_child(marker := "HoldsPgdrain"):
            raise BadConfig(
                f"{stack.node.path} already holds a Pgdrain, and `--stack` and the metrics know "
                "one by its stack's name. Give each a stack of its own."
            )
        Construct(stack, marker)


class PgdrainStack(Stack):
    """A stack made from the config alone. Other keyword arguments go to `Stack`."""

    def __init__(
        self,
        scope: Construct,
        id: str | None = None,
        *,
        config: Config | str | PathLike[str],
        **options: Any,
    ) -> None:
        config = _loaded(config)
        options.setdefault("description", "pgdrain: deletes expired rows and runs recurring jobs")
        options.setdefault("env", Environment(region=config.aws.region))
        super().__init__(scope, id or config.aws.stack_name, **options)
        self.pgdrain = Pgdrain(self, "Pgdrain", config=config)


def _connect(trigger: Handler, queues: Queues, worker: Handler, workers: int) -> None:
    arn = queues.ranges.queue_arn
    trigger.allow(arn, "sqs:SendMessage")
    worker.allow(
        arn,
        "sqs:ChangeMessageVisibility",
        "sqs:DeleteMessage",
        "sqs:GetQueueAttributes",
        "sqs:ReceiveMessage",
    )
    # Limit the workers with max_concurrency. Reserved concurrency would throttle deliveries, and
    # each throttled one brings its message closer to the DLQ.
    worker.function.add_event_source_mapping(
        "Ranges",
        event_source_arn=arn,
        batch_size=1,
        max_concurrency=workers,
        report_batch_item_failures=True,
    )


def _loaded(config: Config | str | PathLike[str]) -> Config:
    return config if isinstance(config, Config) else load(Path(config))
