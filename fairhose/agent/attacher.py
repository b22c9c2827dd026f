"""Keeps each VM's device on the bridge and behind its shapers, as devices come and go."""

import logging
from contextlib import suppress

from fairhose.agent import devices
from fairhose.agent.bridge import Bridge, find_bridge
from fairhose.agent.devices import Attachment, Names
from fairhose.agent.host import HostShapers
from fairhose.agent.vms import LocalVms, Vm
from fairhose.errors import UnavailableError

log = logging.getLogger(__name__)


class Attacher:
    """Runs programs, which takes time, so the controller's requests do not wait for it."""

    def __init__(self, shapers: HostShapers, local: LocalVms) -> None:
        self.shapers = shapers
        self.local = local
        self._prepared: dict[int, tuple[Attachment, int]] = {}  # by port, with the MTU
        self._bridge_fault = ""

    def reconfigure(self, local: LocalVms) -> None:
        self.local = local
        bridge = self._bridge()
        self._detach_unwanted(bridge, self._device_names(bridge))  # while the marker knows them
        self.shapers.reconfigure(local.by_port)
        self.look()

    def look(self) -> None:
        """Compares the host's devices and its bridge with the fabric file, and mends them."""
        bridge, faults = self._bridge(), []
        names = self._device_names(bridge)
        self._detach_unwanted(bridge, names)
        present = devices.present()
        for port, name in names.items():
            try:
                self._attach(self.local.by_port[port], name, bridge, present)
            except (UnavailableError, OSError) as error:
                if name in devices.present():  # or it went just now
                    faults.append(f"cannot attach {name}: {error}")
        for fault in set(faults) - set(self.shapers.faults):
            log.error("device fault", extra={"fault": fault})
        self.shapers.faults = faults

    def is_intact(self) -> bool:
        """A quick check, for changes that the kernel reports as no change of a device."""
        return not self.shapers.faults and all(map(self.shapers.is_intact, self.shapers.attached))

    def clear(self) -> None:
        """Removes all that is the agent's, and leaves each VM's own device on the bridge."""
        if bridge := self._bridge():
            for port, name in self._device_names(bridge).items():
                bridge.hand_over(name, port)
        self._detach_unwanted(self._bridge(), {})

    def _bridge(self) -> Bridge | None:
        """Without one, the devices that the fabric file names are shaped wherever they are."""
        try:
            bridge = find_bridge(self.local.dpid)
            fault = "" if bridge else f"no bridge has the datapath id {self.local.dpid:016x}"
        except UnavailableError as error:
            bridge, fault = None, str(error)
        if fault and not self._bridge_fault:
            log.warning("cannot manage the bridge's ports", extra={"cause": fault})
        self._bridge_fault = fault
        return bridge

    def _device_names(self, bridge: Bridge | None) -> dict[int, str]:
        """By port, of the VMs whose device is there."""
        present, vms = devices.present(), self.local.by_port
        stated = {port: vm.device for port, vm in vms.items() if vm.device}
        if bridge:
            # A device that has just been put at a port comes last, and replaces the one before.
            ports = sorted(bridge.ports.values(), key=lambda p: (p.requested, not p.vm_device))
            found = [(each.number, each.vm_device or each.name) for each in ports]
        else:
            name_of = {index: name for name, index in present.items()}
            found = [(p, name_of.get(a.device, "")) for p, a in self.shapers.attached.items()]
        unclaimed = present.keys() - stated.values()
        names = {p: name for p, name in found if p in vms and name in unclaimed}
        return {p: name for p, name in (names | stated).items() if p and name in present}

    def _attach(self, vm: Vm, name: str, bridge: Bridge | None, present: dict[str, int]) -> None:
        own = Names.at(vm.port)
        relayed = bridge.userspace if bridge else own.relay in present
        attachment = Attachment(*(present.get(each, 0) for each in (name, *own[:3])))
        prepared = self._prepared.get(vm.port) == (attachment, vm.mtu)
        if not (prepared and relayed == bool(attachment.relay) and self.shapers.is_intact(vm.port)):
            attachment = devices.prepare(vm, name, relayed)
            self.shapers.attach(vm.port, attachment)
            self._prepared[vm.port] = attachment, vm.mtu
            log.info("VM attached", extra={"device": name, "port": vm.port})
        if not bridge:
            return
        for other in bridge.ports.values():
            foreign = other.name != name and not other.vm_device and other.name in present
            if foreign and other.requested and other.number == vm.port:
                raise UnavailableError(f"{other.name} has its port, {vm.port}")
        bridge.put(own.port if relayed else name, vm.port, name)

    def _detach_unwanted(self, bridge: Bridge | None, names: dict[int, str]) -> None:
        """Cleans up after the VMs whose device has gone, or that have left the fabric file."""
        present = devices.present()
        name_of = {index: name for name, index in present.items()}
        with suppress(UnavailableError):  # the next look tries again
            if bridge:
                ours = (port for port in bridge.ports.values() if port.vm_device)
                bridge.remove([port.name for port in ours if port.number not in names])
        for port, attachment in self.shapers.attached.items():
            if port not in names or present.get(names[port]) != attachment.device:
                self.shapers.detach(port)
                self._prepared.pop(port, None)
                if attachment.device in name_of:
                    devices.release(name_of[attachment.device])
                log.info("VM detached", extra={"port": port})
        for port in set(filter(None, map(devices.port_of, present))) - names.keys():
            devices.remove(port)
