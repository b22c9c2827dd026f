# Three VMs answer one in bursts, and it shares its host with another tenant's receiver.
# Small enough for the lab: add --emulate.
title: Incast onto a shared host
duration: 20s
fabric:
  spines: [spine1]
  spine_link: 50Mbps
  host_link: 20Mbps
  leaves:
    leaf1: [host1, host2, host3]
    leaf2: [host4]
tenants:
  search:
    min: 5Mbps
    max: 12Mbps
    vms: {index-1: host1, index-2: host2, index-3: host3, front: host4}
  video: {min: 12Mbps, max: 20Mbps, vms: {camera: host1, archive: host4}}
workloads:
  stream: {tenant: video, pattern: one-to-one}
  answers: {tenant: search, pattern: incast, to: front, protocol: udp, rate: 10Mbps, start: 5s}
