# The demo's first part. With one spine, the flood cannot be moved out of the way.
duration: 12s
step: 500ms
reroute: false
charge_solver: false  # where it is simulated, a slow machine changes nothing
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
  victim: {tenant: shop, pattern: one-to-one, stop: 9s}
  flood: {tenant: batch, pattern: flood, rate: 40Mbps, start: 2s}
