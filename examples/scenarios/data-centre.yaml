title: Noisy neighbours among 4,608 VMs
duration: 30s
reroute: false
generate:
  spines: 12
  leaves: 24
  hosts_per_leaf: 12
  host_link: 10Gbps
  spine_link: 10Gbps
  tenants:
    web: {copies: 24, vms: 96, min: 600Mbps, max: 4Gbps}
    training: {copies: 12, vms: 96, min: 500Mbps, max: 4Gbps}
    batch: {copies: 12, vms: 96, min: 200Mbps, max: 4Gbps}
workloads:
  requests: {tenant: web, pattern: random, peers: 32, rate: 500Mbps, variation: 30%}
  gradients: {tenant: training, pattern: all-reduce}
  flood: {tenant: batch, pattern: random, peers: 22, protocol: udp, rate: 4Gbps, start: 10s, stop: 22s}
