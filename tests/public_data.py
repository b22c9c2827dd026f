"""Other people's data sets, which stay out of the repository. Tests skip where one is absent."""

import os
from pathlib import Path

import pytest

_BESIDE_THE_CHECKOUT = Path(__file__).resolve().parents[2] / "shared" / "data"
FOLDER = Path(os.environ.get("FAIRHOSE_TEST_DATA", _BESIDE_THE_CHECKOUT))

_SOURCES = {
    "facebook-pods": "github.com/FIGRET/figret",
    "geant": "github.com/FIGRET/figret",
    "gnnet": "github.com/BNN-UPC/GNNetworkingChallenge",
    "zoo": "github.com/mroughan/InternetTopologyZoo",
}


def needs(name):
    return pytest.mark.skipif(
        not (FOLDER / name).is_dir(),
        reason=f"needs $FAIRHOSE_TEST_DATA/{name} from {_SOURCES[name]}; see docs/install.md",
    )
