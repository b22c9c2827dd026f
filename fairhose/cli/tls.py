"""The options for mutual TLS, alike in every command that listens or connects."""

from pathlib import Path
from typing import Annotated

from typer import Option

TlsCa = Annotated[Path | None, Option(help="PEM certificate of the CA that signs every peer.")]
TlsCert = Annotated[Path | None, Option(help="PEM certificate of this process.")]
TlsKey = Annotated[Path | None, Option(help="PEM private key of this process.")]
TlsName = Annotated[
    str | None, Option(help="The name in the server's certificate, if not the target's host.")
]
AllowInsecure = Annotated[
    bool, Option("--allow-insecure", help="Listen without TLS where that is otherwise refused.")
]
