# Cables, bridges and VMs for the machines of the operator's guide, with nothing of fairhose.
# Every machine is a network namespace. Whoever reads this in defines `vsctl MACHINE ARGUMENTS...`.

SWITCHES=(host1 host2 leaf1 leaf2 spine1)

namespace() {
    ip netns add "$1"
    ip netns exec "$1" sysctl -qe net.ipv6.conf.default.disable_ipv6=1
    ip -n "$1" link set lo up
}
cable() { # a machine and its device, twice
    ip link add "$2" netns "$1" up type veth peer name "$4" netns "$3"
    ip -n "$3" link set "$4" up
}
bridge() { # machine, bridge, datapath, datapath id, and the devices of its ports from 1 on
    local machine=$1 name=$2 number=0 device
    local words=(add-br "$2" -- set Bridge "$2" "datapath_type=$3"
        "other_config:datapath-id=$(printf %016x "$4")")
    for device in "${@:5}"; do
        ip -n "$machine" link set "$device" arp off
        words+=(-- add-port "$name" "$device" -- set Interface "$device" ofport_request=$((++number)))
    done
    vsctl "$machine" "${words[@]}"
}

lay_cables() {
    local number=1 name n
    namespace control
    for name in "${SWITCHES[@]}"; do
        namespace "$name"
        echo "192.0.2.$((++number)) $name" >>/etc/hosts
        cable control "$name" "$name" eth0
        ip -n "$name" address add 192.0.2.$number/24 dev eth0
        ip -n control address add 192.0.2.1 peer 192.0.2.$number dev "$name"
    done
    for n in 1 2; do
        cable leaf$n eth1 spine1 eth$n
        cable leaf$n eth2 host$n eth1
    done
}

add_bridges() { # the datapath: system or netdev
    local n uplink=eth1
    bridge spine1 br0 "$1" 0x100 eth1 eth2
    for n in 1 2; do
        bridge leaf$n br0 "$1" 0x20$n eth1 eth2
        if [ "$1" = netdev ]; then # its tunnels leave only through a bridge
            uplink=br-phy
            bridge host$n br-phy "$1" 0x40$n eth1
            ip -n host$n link set br-phy up
        fi
        ip -n host$n address add 172.16.0.$n/24 dev $uplink
        bridge host$n br-int "$1" 0x30$n
        vsctl host$n add-port br-int vxlan -- set Interface vxlan type=vxlan ofport_request=1 \
            options:remote_ip=flow options:key=flow options:tos=inherit
    done
}

add_vms() { # on veths, with their offloads on as a real VM's are
    local n number tenant
    for n in 1 2; do
        number=0
        for tenant in shop batch; do
            namespace $tenant-$n
            ip link add tap-$tenant netns host$n type veth \
                peer name eth0 netns $tenant-$n address 52:54:00:00:0$((++number)):0$n mtu 1450
            ip -n $tenant-$n link set eth0 up
            ip -n $tenant-$n address add 10.$number.0.$n/24 dev eth0
        done
    done
}
