"""What `Lab.start` takes. A bad fabric is refused before anything needs root."""

import pytest

from fairhose import InputError, Lab

BAD = "{fabric: {}, tenant: {}}"


def test_a_fabric_is_given_by_its_path_or_as_its_text(tmp_path):
    path = tmp_path / "bad.yaml"
    path.write_text(BAD)
    for given, source in [(path, path), (str(path), path), (BAD, "fabric"), (f"\n{BAD}", "fabric")]:
        with pytest.raises(InputError, match=rf"^{source}:\d: tenant: unknown key"):
            Lab.start(given)
    with pytest.raises(InputError, match=r"missing\.yaml"):
        Lab.start(str(tmp_path / "missing.yaml"))
