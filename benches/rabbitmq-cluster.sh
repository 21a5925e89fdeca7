#!/usr/bin/env bash
# Runs a throwaway 3-node RabbitMQ cluster on loopback, in the foreground, as the reference for replication.
# usage: rabbitmq-cluster.sh [FIRST_AMQP_PORT]
# The nodes take that port (default 5760) and the next two, and 10000 more for management.
# Prints "ready" once all three have joined. Each node's process id is in the file STATE/PORT/pid, for
# failover tests; a node that dies is started again after RESTART_AFTER seconds (default 10).
# Set STATE to a folder to keep its data between runs.
# It needs curl, and installs RabbitMQ as rabbitmq.sh does.
set -euo pipefail
first=${1:-5760}
ports=("$first" $((first + 1)) $((first + 2)))
prefix=$HOME/.cache/peers/rabbitmq
"$(dirname "$0")/rabbitmq.sh" install

state=$(realpath -m "${STATE:-$(mktemp -d)}")
mkdir -p "$state"
echo '[rabbitmq_management].' >"$state/plugins"
[[ -f $state/.erlang.cookie ]] || (umask 077; od -An -N16 -tx1 /dev/urandom | tr -d ' \n' >"$state/.erlang.cookie")
export PATH=$prefix/bin:$PATH HOME=$state RABBITMQ_ENABLED_PLUGINS_FILE=$state/plugins
export ERL_EPMD_ADDRESS=127.0.0.1 ERL_EPMD_PORT=$((first + 30000))

# Keeps one node running until it gets SIGTERM.
node() {
    local port=$1 folder=$state/$1 child=
    mkdir -p "$folder"
    cat >"$folder/rabbitmq.conf" <<CONF
listeners.tcp.1 = 127.0.0.1:$port
management.tcp.ip = 127.0.0.1
management.tcp.port = $((port + 10000))
distribution.listener.interface = 127.0.0.1
log.console = true
log.console.level = warning
cluster_formation.peer_discovery_backend = classic_config
cluster_formation.classic_config.nodes.1 = peer${ports[0]}@localhost
cluster_formation.classic_config.nodes.2 = peer${ports[1]}@localhost
cluster_formation.classic_config.nodes.3 = peer${ports[2]}@localhost
CONF
    export RABBITMQ_NODENAME=peer$port@localhost RABBITMQ_DIST_PORT=$((port + 20000))
    export RABBITMQ_CONFIG_FILE=$folder/rabbitmq.conf RABBITMQ_PID_FILE=$folder/pid
    export RABBITMQ_MNESIA_BASE=$folder/data RABBITMQ_LOG_BASE=$folder/log
    # Each start has a process group of its own, so that a frozen node can be thawed and stopped.
    set +e
    trap 'kill -CONT -- -$child 2>/dev/null; kill $child 2>/dev/null; wait $child; exit 0' TERM
    while true; do
        rm -f "$folder/pid"
        setsid rabbitmq-server </dev/null &
        child=$!
        wait $child
        rm -f "$folder/pid"
        sleep "${RESTART_AFTER:-10}" &
        child=$!
        wait $child
    done
}

epmd &
epmd_pid=$!
node_pids=()
trap 'set +e; kill ${node_pids[*]} 2>/dev/null; wait ${node_pids[*]}; kill $epmd_pid 2>/dev/null; [[ -n ${STATE:-} ]] || rm -rf "$state"' EXIT
trap 'exit 0' INT TERM
for port in "${ports[@]}"; do
    node "$port" &
    node_pids+=($!)
done

# How many nodes run the default vhost, as one of them sees it.
running() { curl -s -m 5 --noproxy '*' -u guest:guest "http://127.0.0.1:$(($1 + 10000))/api/vhosts" | grep -o '"running"' | wc -l; }
for port in "${ports[@]}"; do
    until [[ $(running "$port" || true) == 3 ]]; do
        ((SECONDS < 300)) || { echo "the cluster did not form in 5 minutes" >&2; exit 1; }
        sleep 1
    done
done
echo "ready: AMQP on ${ports[*]}; state in $state"
wait "${node_pids[@]}"
