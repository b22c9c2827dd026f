"""The one module that knows whether Ryu itself or its fork, os-ken, is hosting the app."""

import sys
from importlib import import_module

# Ryu's manager has loaded its own modules by the time that it imports an app.
NAME = "ryu" if "ryu.base.app_manager" in sys.modules else "os_ken"

app_manager = import_module(f"{NAME}.base.app_manager")  # first: the others import it in a cycle
cfg = import_module(f"{NAME}.cfg")
connections = import_module(f"{NAME}.controller.controller")
events = import_module(f"{NAME}.controller.ofp_event")
handlers = import_module(f"{NAME}.controller.handler")
handshake = import_module(f"{NAME}.controller.ofp_handler")
hub = import_module(f"{NAME}.lib.hub")
ofp = import_module(f"{NAME}.ofproto.ofproto_v1_3")
parser = import_module(f"{NAME}.ofproto.ofproto_v1_3_parser")

App = app_manager.RyuApp if NAME == "ryu" else app_manager.OSKenApp
Datapath = connections.Datapath

on = handlers.set_ev_cls
HANDSHAKE, MAIN = handlers.HANDSHAKE_DISPATCHER, handlers.MAIN_DISPATCHER
DEAD = handlers.DEAD_DISPATCHER
REPLIES = [
    events.EventOFPBarrierReply,
    events.EventOFPEchoReply,
    events.EventOFPErrorMsg,
    events.EventOFPFlowStatsReply,
    events.EventOFPGroupDescStatsReply,
    events.EventOFPMeterConfigStatsReply,
    events.EventOFPMeterStatsReply,
    events.EventOFPPortDescStatsReply,
]
