# The gPerfIsol paper's objective. Short steps show what each solver's time costs.
title: Every solver on 768 VMs
duration: 15s
step: 100ms
objective: throughput
reroute: false
compare: [none, static, gnn, prices, greedy, lp, lp-highs]
generate:
  spines: 4
  leaves: 6
  hosts_per_leaf: 8
  host_link: 10Gbps
  spine_link: 20Gbps
  tenants:
    web: {copies: 8, vms: 48, min: 600Mbps, max: 4Gbps}
    batch: {copies: 8, vms: 48, min: 200Mbps, max: 4Gbps}
workloads:
  requests: {tenant: web, pattern: random, peers: 16, rate: 500Mbps, variation: 30%}
  shuffle: {tenant: batch, pattern: random, peers: 16, protocol: udp, rate: 3Gbps, start: 4s}
