# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=sh
# What the tests of both boots share.
self=192.0.2.1 peer=192.0.2.2
passed=0 failed=0

check() {
	description=$1
	shift
	# Not part of a condition, where the shell would ignore -e.
	(
		set -e
		"$@"
	)
	status=$?
	if [ $status = 0 ]; then
		passed=$((passed + 1))
		echo "ok $((passed + failed)) $description"
	else
		failed=$((failed + 1))
		echo "not ok $((passed + failed)) $description"
	fi
}

loaded() {
	test "$(grep -o '^rds[a-z_]*' /proc/modules | sort | paste -sd ' ')" = "$1"
}

open_socket_as_nobody() {
	setpriv --reuid nobody --regid nogroup --clear-groups perl -e 'socket(S, 21, 5, 0) or exit 1'
}

set_up_rxe() {
	modprobe -a dummy rdma_rxe
	ip -batch - <<-END
		link set lo up
		link add rds0 type dummy
		link set rds0 mtu 9000 up
		address add $self/24 dev rds0
		address add $peer/24 dev rds0
		route replace local $peer dev rds0 src $self table local
	END
	rdma link add rxe0 type rxe netdev rds0
}

does_not_autoload() {
	if open_socket_as_nobody; then false; fi
	loaded ''
}

packets() {
	cat /sys/class/infiniband/rxe0/ports/1/hw_counters/rcvd_pkts
}

exchanges_datagrams() {
	before=$(packets)
	rm -f /run/receiver
	mkfifo /run/receiver
	samples/rds_receive $peer 4000 >/run/receiver &
	receiver=$!
	trap 'kill $receiver; wait' EXIT
	exec 3</run/receiver
	read -r _listening <&3
	samples/rds_send $self $peer 4000 hello "$(uname -r)" >/run/echoes
	cat /run/echoes
	grep -qF "$(uname -r)" /run/echoes
	test "$(packets)" -gt "$before"
}

unloads() {
	modprobe -r "$1"
	loaded ''
}

# Usage: loads_at_boot NAME MODULES
# This goes through libkmod, which unlike modprobe applies the blacklist to a module's own name.
loads_at_boot() {
	echo "$1" >/run/boot.conf
	/usr/lib/systemd/systemd-modules-load /run/boot.conf
	loaded "$2"
}

total() {
	echo "$passed passed, $failed failed"
}
