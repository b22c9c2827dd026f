"""Fabric files for the benchmarks, from a few numbers."""

from collections.abc import Mapping

import yaml

Tenants = Mapping[str, tuple[float, float, dict[str, str]]]  # minimum, maximum, and each VM's host


def leaf_spine_text(
    spines: list[str], spine_mbps: float, host_mbps: float, tenants: Tenants, **keys: object
) -> str:
    """`keys` go into the `fabric` section. The tenants come last, so that more can be appended."""
    links = {"spines": spines, "spine_link": f"{spine_mbps}Mbps", "host_link": f"{host_mbps}Mbps"}
    described = {
        name: {"min": f"{least}Mbps", "max": f"{most}Mbps", "vms": vms}
        for name, (least, most, vms) in tenants.items()
    }
    return yaml.safe_dump({"fabric": links | keys, "tenants": described}, sort_keys=False)
