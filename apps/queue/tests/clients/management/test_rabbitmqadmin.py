"""The real rabbitmqadmin 2, whose client refuses a reply that lacks a field."""

import shlex
import shutil
import subprocess

import pytest

from support import Inbox

from .server import Server

pytestmark = pytest.mark.skipif(
    not shutil.which("rabbitmqadmin"), reason="needs `cargo install rabbitmqadmin`"
)

# Each command, and after the arrow something that it has to print.
SCRIPT = """
vhosts declare --name v --default-queue-type quorum --description shop
vhosts enable_deletion_protection --name v
vhosts list -> quorum
users declare --name ann --password p --tags monitoring
users list -> monitoring
permissions declare --user ann --configure ^a --write ^b --read ^c
permissions list -> ^b
users permissions -> ^c
user_limits declare --user ann --name max-channels --value 77
user_limits list -> 77
users limits -> 77
vhost_limits declare --name max-queues --value 88
vhost_limits list -> 88
queues declare --name classic --type classic --durable true
queues declare --name quorum --type quorum
streams declare --name stream --expiration 7D
exchanges declare --name topical --type topic
exchanges bind --source topical --destination-type queue --destination quorum --routing-key k.#
bindings declare --source topical --destination-type exchange --destination amq.fanout --routing-key j
policies declare --name cap --pattern ^cl --apply-to queues --definition '{"max-length": 55}'
policies patch --name cap --definition '{"message-ttl": 66000}'
policies list -> 66000
policies list_in -> cap
policies list_conflicting
policies list_matching_object --name classic --type classic_queues -> cap
operator_policies declare --name top --pattern ^q --apply-to queues --definition '{"max-length": 44}'
operator_policies list -> 44
parameters list_all -> operator_policy
global_parameters set --name site --value '{"region": "east"}'
global_parameters list -> east
queues list -> quorum
queues show --name quorum -> quorum
streams list -> stream
streams show --name stream -> stream
exchanges list -> topical
bindings list -> k.#
publish message --exchange topical --routing-key k.1 --payload hello
get messages --queue quorum -> hello
queues purge --name quorum
queues rebalance
connections list -> guest
connections list_of_user --username guest -> guest
channels list -> 127.0.0.1
list consumers -> watched
nodes list -> plainsail@localhost
show overview -> Plainsail
show churn
show memory_breakdown_in_bytes --node plainsail@localhost
auth_attempts stats --node plainsail@localhost
plugins list_all
feature_flags list -> stream_queue
feature_flags enable_all
deprecated_features list
deprecated_features list_used
shovels list_all
federation list_all_upstreams
federation list_all_links
health_check local_alarms
health_check cluster_wide_alarms
health_check node_is_quorum_critical
health_check protocol_listener --protocol amqp
definitions export --file all.json
definitions export --stdout --transformations exclude_users,drop_empty_policies -> topical
definitions export_from_vhost --file one.json
definitions import --file all.json
--vhost v definitions import_into_vhost --file one.json
--vhost v exchanges list -> topical
connections close_of_user --username guest
exchanges unbind --source topical --destination-type queue --destination quorum --routing-key k.#
exchanges delete --name topical
streams delete --name stream
queues delete --name classic
queues delete --name classic --idempotently
policies delete --name cap
operator_policies delete --name top
global_parameters clear --name site
user_limits delete --user ann --name max-channels
vhost_limits delete --name max-queues
permissions delete --user ann
users delete --name ann
vhosts disable_deletion_protection --name v
vhosts delete --name v
"""  # noqa: E501


def test_its_commands_work(server: Server) -> None:
    server.ok("PUT cluster-name", {"name": "shop"})
    server.fill("watched")
    Inbox(server.channel(), "watched")
    program = ["rabbitmqadmin", "--host=127.0.0.1", f"--port={server.ports['HTTP']}"]
    failures = []
    for line in SCRIPT.strip().splitlines():
        words, _, expected = line.partition(" -> ")
        command = [*program, "--non-interactive", *shlex.split(words)]
        done = subprocess.run(command, cwd=server.folder, capture_output=True, text=True)
        if done.returncode != 0 or expected not in done.stdout:
            failures.append(f"{line}\n{done.stdout}{done.stderr}")
    assert not failures, "\n".join(failures)
    assert (server.names("vhosts"), server.names("queues")) == (["/"], ["quorum", "watched"])
