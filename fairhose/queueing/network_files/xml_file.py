"""A user's XML file, within a size limit and without the declarations that could expand it."""

from pathlib import Path
from xml.etree import ElementTree
from xml.parsers import expat

from fairhose.errors import InputError
from fairhose.formats.text import read_bytes


def read_xml(path: Path, limit_mib: int) -> ElementTree.Element:
    def check_doctype(name: str, system: str | None, public: str | None, subset: bool) -> None:
        if subset:
            raise ValueError("entity and other declarations are not accepted")

    data = read_bytes(path, limit_mib)
    guard = expat.ParserCreate()
    guard.StartDoctypeDeclHandler = check_doctype
    try:
        guard.Parse(data, True)
        return ElementTree.fromstring(data)
    except (expat.ExpatError, ElementTree.ParseError, LookupError, ValueError) as error:
        raise InputError(f"{path}: not valid XML: {error}") from None
