"""Starting the controller inside someone else's Ryu manager, from its configuration file."""

import logging
import os
import signal
import threading
from contextlib import ExitStack
from pathlib import Path

from fairhose.controller.runtime import Controller
from fairhose.controller.ryu.framework import cfg
from fairhose.controller.service import Connections, assembled
from fairhose.controller.settings import Settings
from fairhose.errors import InputError
from fairhose.proto.transport import optional_tls

log = logging.getLogger(__name__)


def start_controller() -> Controller:
    """Reads the `[fairhose]` section, whose keys are the options of `fairhose controller`."""
    usual = Settings()
    options = [
        *map(cfg.StrOpt, ("fabric", "metrics", "tls_ca", "tls_cert", "tls_key")),
        *(
            cfg.StrOpt(key, default=getattr(usual, key))
            for key in ("objective", "solver", "enforce")
        ),
        cfg.StrOpt("server", default=Connections.server),
        cfg.StrOpt("run_dir", default=str(usual.run_dir)),
        cfg.FloatOpt("interval", default=usual.interval_s),
        cfg.IntOpt("first_table", default=usual.first_table),
        cfg.IntOpt("next_table"),
        cfg.BoolOpt("reroute", default=usual.reroute),
        cfg.BoolOpt("observe_only", default=False),
        cfg.BoolOpt("allow_insecure", default=False),
    ]
    cfg.CONF.register_opts(options, "fairhose")
    given = cfg.CONF.fairhose
    if not given.fabric:
        raise InputError("give the manager a --config-file with `fabric = PATH` under [fairhose]")
    settings = Settings(
        interval_s=given.interval,
        objective=given.objective,
        solver=given.solver,
        enforce=given.enforce,
        observe_only=given.observe_only,
        first_table=given.first_table,
        next_table=given.next_table,
        run_dir=Path(given.run_dir),
        reroute=given.reroute,
    )
    tls = optional_tls(given.tls_ca, given.tls_cert, given.tls_key)
    connections = Connections(given.server, given.metrics, tls, given.allow_insecure)
    path, stack = Path(given.fabric), ExitStack()
    controller = stack.enter_context(assembled(path, settings, connections))

    def run() -> None:
        try:
            with stack:
                controller.run()
        except Exception:
            log.exception("the control loop failed")
            os.kill(os.getpid(), signal.SIGTERM)  # a manager without its loop would look healthy

    signal.signal(signal.SIGHUP, lambda *_: controller.call(lambda: controller.reload(path)))
    threading.Thread(target=run, name="fairhose", daemon=True).start()
    return controller
