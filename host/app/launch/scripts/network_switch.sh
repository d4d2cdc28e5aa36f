#!/bin/sh
# Makes the switches of a private network, for network.c. Run it in a new network namespace.
#
# Usage: network_switch.sh BRIDGE...
#
# The script prints "ready", and then keeps the namespace alive until its standard input ends.
set -eu
PATH=$PATH:/usr/sbin:/sbin

for bridge; do
    ip link add name "$bridge" up type bridge
done

# Fail now, before any rank starts, if the kernel lacks veth or tbf.
ip link add name probe type veth
tc qdisc add dev probe root tbf rate 1gbit burst 256k latency 50ms

echo ready
exec cat
