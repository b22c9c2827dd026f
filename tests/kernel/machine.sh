# Turns fresh namespaces into a machine, and becomes its systemd.
# Usage: machine.sh NAME [VENV]
set -euo pipefail
name=$1 venv=$2
read -r pid _ </proc/self/stat # as the guest sees it
exec 3>"/run/machines/$name"

mount -t proc proc /proc
mount -t sysfs -o ro sysfs /sys
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount -t bpf bpf /sys/fs/bpf
for folder in /run /usr/local/bin /var/{cache,log,lib/openvswitch,lib/private}; do
    mkdir -p $folder
    mount -t tmpfs -o mode=755 tmpfs $folder
done
chmod 700 /var/lib/private
cp -a /etc /run/etc
mount --bind /run/etc /etc
echo "$name" >/etc/hostname
echo "$name" >/proc/sys/kernel/hostname
: >/etc/machine-id

# The install lies in a home folder that only its owner may enter.
if [ -n "$venv" ]; then
    home=/home/$name-operator
    mkdir -p "$home"/.venv/{bin,lib}
    cp "$venv/pyvenv.cfg" "$home/.venv"
    mount --bind "$venv/lib" "$home/.venv/lib"
    ln -sf "$(realpath "$venv/bin/python")" "$home/.venv/bin/python"
    printf '%s\n' "#!$home/.venv/bin/python" "$(<"$venv/bin/fairhose")" >"$home/.venv/bin/fairhose"
    chmod +x "$home/.venv/bin/fairhose"
    ln -s "$home/.venv/bin/fairhose" /usr/local/bin
    chown 1000:1000 "$home"
    chmod 700 "$home"
fi

if [ "$name" = control ]; then # the kernels that were compiled outside the guest
    mkdir -m 700 /var/cache/private
    for unit in serve controller; do cp -a "$NUMBA_CACHE_DIR" /var/cache/private/fairhose-$unit; done
else
    mkdir -p /etc/{default,openvswitch} /var/log/openvswitch /etc/systemd/system/multi-user.target.wants
    echo OVS_CTL_OPTS=--no-mlockall >/etc/default/openvswitch-switch
    ln -s /usr/lib/systemd/system/openvswitch-switch.service /etc/systemd/system/multi-user.target.wants
fi
cat >/etc/systemd/system.conf <<END
[Manager]
DefaultEnvironment=NUMBA_CPU_NAME=generic OMP_NUM_THREADS=1 "PYTHONPATH=$PYTHONPATH"
DefaultTimeoutStartSec=10min
ShowStatus=no
END

mount --make-rshared / # as on a real machine; credentials reach their services that way
echo "$pid" >&3
exec env -i container=fairhose /usr/lib/systemd/systemd --unit=multi-user.target 3>&-
