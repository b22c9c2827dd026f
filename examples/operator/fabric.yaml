# A fabric that already exists, so its datapath ids, ports and addresses are stated.
fabric:
  spines: [spine1]
  spine_link: 20Mbps
  host_link: 50Mbps
  mtu: 1500
  leaves: {leaf1: [host1], leaf2: [host2]}
switches:
  spine1: {dpid: 0x100, ports: {leaf1: 1, leaf2: 2}}
  leaf1: {dpid: 0x201, ports: {spine1: 1, host1: 2}}
  leaf2: {dpid: 0x202, ports: {spine1: 1, host2: 2}}
  host1: {dpid: 0x301, address: 172.16.0.1, tunnel_port: 1, agent: "host1:50052"}
  host2: {dpid: 0x302, address: 172.16.0.2, tunnel_port: 1, agent: "host2:50052"}
tenants:
  shop:
    min: 12Mbps
    max: 40Mbps
    vms:
      shop-1: {host: host1, device: tap-shop, port: 11, mac: "52:54:00:00:01:01", address: 10.1.0.1}
      shop-2: {host: host2, device: tap-shop, port: 11, mac: "52:54:00:00:01:02", address: 10.1.0.2}
  batch:
    min: 4Mbps
    max: 40Mbps
    vms:
      batch-1: {host: host1, device: tap-batch, port: 12, mac: "52:54:00:00:02:01", address: 10.2.0.1}
      batch-2: {host: host2, device: tap-batch, port: 12, mac: "52:54:00:00:02:02", address: 10.2.0.2}
