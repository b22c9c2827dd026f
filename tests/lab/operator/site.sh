# Builds the machines of the operator's guide with nothing of fairhose, inside `unshare`.
# Says "built", and lasts until its input ends.
set -euo pipefail
mount -t tmpfs tmpfs /run
mount -t tmpfs tmpfs /var/lib
mount -t sysfs sysfs /sys
mkdir /run/etc
cp -a /etc/. /run/etc
mount --bind /run/etc /etc
mkdir -p /etc/fairhose /etc/systemd/system
echo 127.0.0.1 localhost >/etc/hosts

on() {
    local folder=/run/ovs/$1
    OVS_RUNDIR=$folder OVS_DBDIR=$folder OVS_LOGDIR=$folder OVS_SYSCONFDIR=$folder ip netns exec "$@"
}
machine() {
    mkdir -p "/etc/netns/$1/fairhose" "/run/ovs/$1"
    ip netns add "$1"
    on "$1" sysctl -qe net.ipv6.conf.default.disable_ipv6=1
    on "$1" ip link set lo up
}
bridge() { # machine, bridge, datapath id
    on "$1" ovs-vsctl add-br "$2" -- set Bridge "$2" datapath_type=netdev \
        "other_config:datapath-id=$(printf %016x "$3")"
}
port() { # machine, bridge, device, number
    on "$1" ip link set "$3" up arp off
    on "$1" ovs-vsctl add-port "$2" "$3" -- set Interface "$3" "ofport_request=$4"
}

machine control
number=1
for name in host1 host2 leaf1 leaf2 spine1; do
    machine $name
    number=$((number + 1))
    echo "192.0.2.$number $name" >>/etc/hosts
    ip link add $name netns control up type veth peer name manage netns $name
    on $name ip link set manage up
    on $name ip address add 192.0.2.$number/24 dev manage
    on control ip address add 192.0.2.1 peer 192.0.2.$number dev $name
    on $name ovsdb-tool create
    on $name ovsdb-server --remote=punix:db.sock --detach --pidfile
    on $name ovs-vsctl --no-wait init
    on $name nice -n -10 ovs-vswitchd --disable-system --detach --pidfile -vconsole:off --log-file
done

bridge spine1 br0 0x100
for n in 1 2; do
    bridge leaf$n br0 0x20$n
    ip link add uplink netns leaf$n type veth peer name leaf$n netns spine1
    ip link add server netns leaf$n type veth peer name wire netns host$n
    port spine1 br0 leaf$n $n
    port leaf$n br0 uplink 1
    port leaf$n br0 server 2
    bridge host$n br-phy 0x40$n
    port host$n br-phy wire 1
    on host$n ip link set br-phy up
    on host$n ip address add 172.16.0.$n/24 dev br-phy
    bridge host$n br-int 0x30$n
    on host$n ovs-vsctl add-port br-int vxlan -- set Interface vxlan type=vxlan ofport_request=1 \
        options:remote_ip=flow options:key=flow options:tos=inherit
    t=0
    for tenant in shop batch; do # with their offloads on, as a real VM's are
        t=$((t + 1)) vm=$tenant-$n
        machine $vm
        ip link add tap-$tenant netns host$n type veth \
            peer name eth0 netns $vm address 52:54:00:00:0$t:0$n mtu 1450
        on $vm ip link set eth0 up
        on $vm ip address add 10.$t.0.$n/24 dev eth0
    done
done
echo built
cat >/dev/null
