"""A Ryu app of your own: a learning switch in table 10, to which fairhose hands packets on."""

from collections import defaultdict

from ryu.base.app_manager import RyuApp
from ryu.controller import ofp_event
from ryu.controller.handler import CONFIG_DISPATCHER, MAIN_DISPATCHER, set_ev_cls
from ryu.ofproto import ofproto_v1_3 as ofp
from ryu.ofproto import ofproto_v1_3_parser as parser

TABLE = 10


class Learning(RyuApp):
    OFP_VERSIONS = (ofp.OFP_VERSION,)

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.ports = defaultdict(dict)  # by datapath id, then MAC

    @set_ev_cls(ofp_event.EventOFPSwitchFeatures, CONFIG_DISPATCHER)
    def connected(self, event):
        switch = event.msg.datapath
        # At priority 0, below fairhose's flows. It serves the switches that have no VMs.
        add_flow(switch, 0, 0, parser.OFPInstructionGotoTable(TABLE))
        add_flow(switch, TABLE, 0, output(ofp.OFPP_CONTROLLER))

    @set_ev_cls(ofp_event.EventOFPPacketIn, MAIN_DISPATCHER)
    def missed(self, event):
        packet, switch = event.msg, event.msg.datapath
        if packet.table_id != TABLE:  # fairhose's notice of a new pair, already on its way
            return
        known, came = self.ports[switch.id], packet.match["in_port"]
        dst, src = packet.data[:6].hex(":"), packet.data[6:12].hex(":")
        known[src] = came
        onward = output(known.get(dst, ofp.OFPP_FLOOD))
        if dst in known:
            add_flow(switch, TABLE, 1, onward, eth_src=src, eth_dst=dst)
        switch.send_msg(
            parser.OFPPacketOut(switch, ofp.OFP_NO_BUFFER, came, onward.actions, packet.data)
        )


def output(port):
    action = parser.OFPActionOutput(port, ofp.OFPCML_NO_BUFFER)
    return parser.OFPInstructionActions(ofp.OFPIT_APPLY_ACTIONS, [action])


def add_flow(switch, table, priority, instruction, **match):
    entry = {"table_id": table, "priority": priority, "match": parser.OFPMatch(**match)}
    switch.send_msg(parser.OFPFlowMod(switch, instructions=[instruction], **entry))
