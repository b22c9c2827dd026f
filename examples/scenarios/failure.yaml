# Small enough for the lab: add --emulate.
title: A link fails, and a VM moves
duration: 24s
fabric:
  spines: [spine1, spine2]
  spine_link: 20Mbps
  host_link: 50Mbps
  leaves:
    leaf1: [host1, host2]
    leaf2: [host3, host4]
tenants:
  shop: {min: 12Mbps, max: 30Mbps, vms: {shop-1: host1, shop-2: host3}}
  batch: {min: 4Mbps, max: 30Mbps, vms: {batch-1: host2, batch-2: host4}}
workloads:
  orders: {tenant: shop, pattern: one-to-one}
  backup: {tenant: batch, pattern: flood, rate: 25Mbps}
events:
  - {at: 6s, link: [leaf1, spine1], to: down}
  - {at: 12s, link: [leaf1, spine1], to: up}
  - {at: 19s, move: batch-2, to: host1}
