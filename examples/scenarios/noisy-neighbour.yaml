# Small enough for the lab: add --emulate.
title: A UDP flood beside a TCP tenant
duration: 20s
fabric:
  spines: [spine1]
  spine_link: 20Mbps
  host_link: 50Mbps
  leaves:
    leaf1: [host1, host2]
    leaf2: [host3]
tenants:
  shop: {min: 12Mbps, max: 40Mbps, vms: {shop-1: host1, shop-2: host3}}
  batch: {min: 4Mbps, max: 40Mbps, vms: {batch-1: host2, batch-2: host3}}
workloads:
  orders: {tenant: shop, pattern: one-to-one}
  flood: {tenant: batch, pattern: flood, rate: 40Mbps, start: 6s, stop: 14s}
