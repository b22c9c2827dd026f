# Five sites. Each edge is a cable, and the values on the graph hold for every link without its own.
graph [
  rate_mbps 1000
  buffer_packets 200
  scheduler "drr"
  weights "3,1"
  node [ id 0 label "Lisbon" ]
  node [ id 1 label "Madrid" ]
  node [ id 2 label "Paris" ]
  node [ id 3 label "Milan" ]
  node [ id 4 label "Zürich" ]
  edge [ source 0 target 1 propagation_ms 3.1 rate_mbps 100 scheduler "priority" ]
  edge [ source 1 target 2 propagation_ms 6.3 ]
  edge [ source 1 target 3 propagation_ms 7.8 rate_mbps 200 ]
  edge [ source 2 target 4 propagation_ms 3.0 ]
  edge [ source 3 target 4 propagation_ms 1.4 ]
]
