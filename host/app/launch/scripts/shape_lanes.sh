#!/bin/sh
# Caps the rate of this host's real interfaces with tc. Runs as root, for shaper.c.
#
# Usage: shape_lanes.sh BITS_PER_SECOND BURST_BYTES same|different INTERFACE...
#
# The third argument says whether all ranks have the same cap. The script prints "ready" when the
# caps are in place, and removes them when its standard input ends or a signal arrives.
#
# Each direction of an interface is redirected through an ifb device that holds the cap, so the
# interface's own qdiscs stay as they are.
set -euf
PATH=$PATH:/usr/sbin:/sbin

rate=$1 burst=$2 caps_of_ranks=$3
shift 3
interfaces=$*

# Our filters are recognised by this priority, which nobody else is likely to use.
priority=49999
# The interfaces to which this script has added a clsact qdisc, or a root qdisc.
added_clsact=''
added_root=''

# add_cap DEVICE
add_cap() {
    tc qdisc add dev "$1" root tbf rate "${rate}bit" burst "$burst" latency 50ms
}

# redirect INTERFACE ingress|egress IFB_DEVICE
redirect() {
    add_cap "$3"
    if ! tc qdisc show dev "$1" | grep -q '^qdisc clsact'; then
        tc qdisc add dev "$1" clsact
        added_clsact="$added_clsact $1"
    fi
    tc filter add dev "$1" "$2" pref $priority protocol all u32 match u32 0 0 \
        action mirred egress redirect dev "$3"
}

# The filters go first, because a filter that points to a deleted device drops every packet.
remove_redirects() {
    number=0
    for interface in $interfaces; do
        number=$((number + 1))
        tc filter del dev "$interface" ingress pref $priority || true
        tc filter del dev "$interface" egress pref $priority || true
        ip link del "thorring${number}i" || true
        ip link del "thorring${number}e" || true
    done >/dev/null 2>&1
}

undo() {
    trap '' HUP INT TERM
    set +e
    remove_redirects
    for interface in $added_clsact; do tc qdisc del dev "$interface" clsact; done
    for interface in $added_root; do tc qdisc del dev "$interface" root; done
}

# The kernel gives its own default qdisc the handle 0.
has_default_qdisc() {
    tc qdisc show dev "$1" root | grep -q '^qdisc [a-z_]* 0:'
}

# Lock the network namespace. The wait lets the script of an earlier job finish its undo.
exec 9</proc/self/ns/net
if ! flock -w 5 9; then
    echo "another rank or job is shaping this host"
    exit 1
fi

# Set the traps only now: without the lock, undo would remove the caps of another job.
trap 'undo >/dev/null 2>&1' EXIT
trap exit HUP INT TERM
trap '' PIPE

# An earlier script that was killed by SIGKILL has left its redirects behind.
remove_redirects

number=0
for interface in $interfaces; do
    number=$((number + 1))
    if ip link add name "thorring${number}i" up type ifb; then
        redirect "$interface" ingress "thorring${number}i"
        ip link add name "thorring${number}e" up type ifb
        redirect "$interface" egress "thorring${number}e"
    elif [ "$caps_of_ranks" = same ] && has_default_qdisc "$interface"; then
        # Without ifb, only sending can be capped. If all ranks have the same cap, that also caps
        # what each rank of a ring receives. Only a default qdisc can be restored afterwards.
        add_cap "$interface"
        added_root="$added_root $interface"
    else
        echo "with no ifb module, all ranks need the same --link-rate," \
            "and $interface must have its default qdisc"
        exit 1
    fi
done

echo ready
read -r _ || true
