# Builds the machines of the operator's guide on the kernel datapath. Each is a container that runs
# a systemd of its own, and the distribution's units for Open vSwitch.
# Usage: site.sh FULL_VENV LIGHT_VENV
set -euo pipefail
here=$(dirname "$0")
source "$here/../lab/operator/wiring.sh"

enter() { nsenter --target "$(<"/run/machines/$1")" --mount --net --pid --uts "${@:2}"; }
vsctl() { enter "$1" ovs-vsctl "${@:2}"; }

modprobe -a openvswitch vport-vxlan tun
mkdir -p /run/machines
lay_cables
for name in control "${SWITCHES[@]}"; do
    case $name in control) venv=$1 ;; host*) venv=$2 ;; *) venv= ;; esac
    systemd-run --quiet --collect --unit "machine-$name" -p Delegate=yes -p KillSignal=SIGKILL \
        -p "NetworkNamespacePath=/run/netns/$name" \
        -E "PYTHONPATH=${PYTHONPATH:-}" -E NUMBA_CACHE_DIR="$NUMBA_CACHE_DIR" \
        unshare --mount --pid --uts --ipc --cgroup --fork bash "$here/machine.sh" "$name" "$venv"
done
for name in control "${SWITCHES[@]}"; do
    until [ -s "/run/machines/$name" ] && enter "$name" test -S /run/systemd/private; do
        systemctl --quiet is-active "machine-$name" || { journalctl -u "machine-$name"; exit 1; }
        sleep 1
    done
    enter "$name" systemctl start multi-user.target
done
for name in "${SWITCHES[@]}"; do # an idle switch then takes less of the emulated processor
    vsctl "$name" set Open_vSwitch . other_config:n-revalidator-threads=1
done
add_bridges system
add_vms
