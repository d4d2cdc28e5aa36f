#!/bin/sh
# Connects this network namespace to the bridges of network_switch.sh, and then runs a command.
#
# Usage: network_join.sh SWITCH_PID BURST_BYTES CABLE... -- COMMAND...
#
# SWITCH_PID is a process in the namespace of the bridges. Each CABLE is a veth pair, described by
# five arguments:
#   INTERFACE   the name of the end in this namespace
#   ADDRESS     the address of that end, with its prefix length
#   PORT        the name of the other end
#   BRIDGE      the bridge that PORT joins
#   RATE        the cap in each direction, in bits per second, or 0 for no cap
set -eu
PATH=$PATH:/usr/sbin:/sbin

switch_pid=$1 burst=$2
shift 2

on_switch() {
    nsenter -t "$switch_pid" -n "$@"
}

ip link set lo up
ports=''
while [ "$1" != -- ]; do
    interface=$1 address=$2 port=$3 bridge=$4 rate=$5
    shift 5
    ip link add name "$interface" up type veth peer name "$port" netns "$switch_pid"
    ip address add "$address" dev "$interface"
    on_switch ip link set "$port" master "$bridge" up
    if [ "$rate" != 0 ]; then
        tc qdisc add dev "$interface" root tbf rate "${rate}bit" burst "$burst" latency 50ms
        on_switch tc qdisc add dev "$port" root tbf rate "${rate}bit" burst "$burst" latency 50ms
    fi
    ports="$ports $port"
done
shift

show_both_ends() {
    ip -br link show type veth
    for port in $ports; do on_switch ip -br link show dev "$port"; done
}

# The kernel can take up to a second to report a new link as up.
while show_both_ends | grep @ | grep -qv ' UP '; do
    sleep 0.02
done
exec "$@"
