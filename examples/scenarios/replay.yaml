# Replays recorded rates beside a tenant that takes all it can. The series is made up.
# Small enough for the lab: add --emulate.
title: A recorded day, in 24 seconds
duration: 24s
fabric:
  spines: [spine1]
  spine_link: 30Mbps
  host_link: 50Mbps
  leaves:
    leaf1: [host1, host2]
    leaf2: [host3, host4]
tenants:
  shop: {min: 10Mbps, max: 30Mbps, vms: {web-1: host1, web-2: host2, db: host3, cache: host4}}
  batch: {min: 5Mbps, max: 30Mbps, vms: {batch-1: host1, batch-2: host4}}
workloads:
  day: {pattern: replay, series: replay.csv}
  backup: {tenant: batch, pattern: one-to-one, flows: 8}
