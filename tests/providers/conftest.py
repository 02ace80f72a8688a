import json
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

SHARED = Path(__file__).parents[3] / "shared"


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED.is_dir():
        pytest.skip("needs ../shared")
    return SHARED / "data"


@pytest.fixture(scope="session")
def expected_counts(shared_data):
    expected = json.loads((shared_data / "formats/EXPECTED.json").read_text())
    return expected.get("files", expected)


@pytest.fixture(scope="session")
def exchanges(shared_data, expected_counts):
    found = []
    for path in sorted((shared_data / "formats/provider-http").glob("*.yaml")):
        counts = expected_counts[f"provider-http/{path.name}"]["exchanges"]
        for interaction, expected in zip(yaml.safe_load(path.read_text())["interactions"], counts, strict=True):
            request, reply = interaction["request"], interaction["response"]
            text = json.dumps(reply["parsed_body"]) if "parsed_body" in reply else reply["body"]["string"]
            body = request.get("parsed_body") or json.loads(request["body"])
            found.append(
                SimpleNamespace(
                    file=path.stem, url=request["uri"], request=body, reply=text.encode(), expected=expected
                )
            )
    assert len(found) >= 17
    return found
