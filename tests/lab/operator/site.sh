# Builds the machines of the operator's guide on the userspace datapath, inside `unshare`.
# Says "built", and lasts until its input ends.
set -euo pipefail
source "$(dirname "$0")/wiring.sh"
mount -t tmpfs tmpfs /run
mount -t tmpfs tmpfs /var/lib
mount -t sysfs sysfs /sys
mkdir /run/etc
cp -a /etc/. /run/etc
mount --bind /run/etc /etc
mkdir -p /etc/{fairhose,systemd/system} /etc/netns/control/{fairhose,systemd/system}
echo 127.0.0.1 localhost >/etc/hosts

on() {
    local folder=/run/ovs/$1
    OVS_RUNDIR=$folder OVS_DBDIR=$folder OVS_LOGDIR=$folder OVS_SYSCONFDIR=$folder ip netns exec "$@"
}
vsctl() { on "$1" ovs-vsctl "${@:2}"; }

lay_cables
for name in "${SWITCHES[@]}"; do
    mkdir -p "/etc/netns/$name"/{fairhose,systemd/system} "/run/ovs/$name"
    on "$name" ovsdb-tool create
    on "$name" ovsdb-server --remote=punix:db.sock --detach --pidfile
    vsctl "$name" --no-wait init
    on "$name" nice -n -10 ovs-vswitchd --disable-system --detach --pidfile -vconsole:off --log-file
done
add_bridges netdev
add_vms
echo built
cat >/dev/null
