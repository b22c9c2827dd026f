# Two racks, small enough for the lab. The uplink of a leaf is the bottleneck.
fabric:
  spines: [spine1, spine2]
  spine_link: 20Mbps
  host_link: 50Mbps
  leaves:
    leaf1: [host1, host2]
    leaf2: [host3, host4]
tenants:
  shop:
    min: 12Mbps
    max: 40Mbps
    vms: {shop-1: host1, shop-2: host3}
  batch:
    min: 4Mbps
    max: 40Mbps
    vms: {batch-1: host2, batch-2: host3, batch-3: host4}
