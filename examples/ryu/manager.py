"""`ryu-manager`, with two faults of Ryu 4.34 put right."""

import eventlet.wsgi


def listener(address, handle, ssl_ctx=None, **keys):
    """Ryu's own forgets its TLS keys after the first switch."""
    from ryu.lib.hub import StreamServer

    if ssl_ctx is None:
        return StreamServer(address, handle)
    ssl_ctx.load_cert_chain(keys["certfile"], keys["keyfile"])
    ssl_ctx.load_verify_locations(keys["ca_certs"])
    ssl_ctx.verify_mode = keys["cert_reqs"]
    return StreamServer(
        address, lambda peer, name: handle(ssl_ctx.wrap_socket(peer, server_side=True), name)
    )


if __name__ == "__main__":
    eventlet.wsgi.ALREADY_HANDLED = object()  # Ryu imports it, and eventlet has dropped it
    from ryu.cmd import manager

    manager.controller.StreamServer = listener
    manager.main()
