title: Training jobs across four pods, while the core loses links
duration: 40s
generate:
  pods: 4
  spines: 2                # in each pod
  leaves: 2                # in each pod
  hosts_per_leaf: 4
  super_spines: 4
  host_link: 25Gbps
  spine_link: 50Gbps
  super_spine_link: 40Gbps
  tenants:
    training: {copies: 4, vms: 16, min: 4Gbps, max: 20Gbps}
    storage: {copies: 2, vms: 16, min: 2Gbps, max: 10Gbps}
    batch: {vms: 32, min: 1Gbps, max: 20Gbps}
workloads:
  gradients: {tenant: training, pattern: all-reduce, on: 8s, off: 4s}
  replicas: {tenant: storage, pattern: many-to-many, rate: 1.5Gbps, variation: 30%}
  shuffle: {tenant: batch, pattern: random, peers: 8, protocol: udp, rate: 20Gbps, start: 4s}
events:
  - {at: 15s, link: [spine1, super1], to: down}
  - {at: 30s, link: [spine1, super1], to: up}
