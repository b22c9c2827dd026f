# The demo's second part. backup and batch share spine3, voice has spine1, and spine2 idles.
fabric:
  spines: [spine1, spine2, spine3]
  spine_link: 5Mbps
  host_link: 50Mbps
  queues: {burst_bytes: 100}
  leaves:
    leaf1: [host1, host2]
    leaf2: [host3, host4]
tenants:
  backup: {min: 1Mbps, max: 10Mbps, vms: {backup-1: host1, backup-2: host3}}
  batch: {min: 1Mbps, max: 10Mbps, vms: {batch-1: host2, batch-2: host3}}
  voice: {min: 4Mbps, max: 10Mbps, delay_objective: 3ms, vms: {voice-1: host2, voice-2: host4}}
