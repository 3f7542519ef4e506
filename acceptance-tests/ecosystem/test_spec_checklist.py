"""What Airbyte's retired Connector Acceptance Tests asked of a spec and an image."""

import json
import subprocess
import tomllib

import pytest
import yaml
from harness.connectors import PROJECT
from harness.schemas import subschemas
from jsonschema import Draft7Validator

UNDRAWABLE = {"$ref", "anyOf", "allOf", "not", "if", "then", "else", "patternProperties", "prefixItems"}
UNDRAWABLE |= {"dependentSchemas", "dependentRequired"}


@pytest.fixture(scope="module", params=["source", "destination"])
def connector(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def spec(connector):
    [spec] = connector.run("spec").succeeded().payloads("spec")
    return spec


@pytest.fixture
def nodes(spec):
    return list(subschemas(spec["connectionSpecification"]))


@pytest.fixture
def metadata(connector):
    return yaml.safe_load((PROJECT / "spec" / connector.name / "metadata.yaml").read_text())["data"]


def test_the_spec_is_the_checked_in_one_and_is_draft_7(connector, spec):
    assert spec == json.loads((PROJECT / "spec" / connector.name / "spec.json").read_text())
    assert spec.get("protocol_version", "0.2.0").startswith("0.")
    Draft7Validator.check_schema(spec["connectionSpecification"])


def test_the_form_can_draw_every_field(nodes):
    for path, node in nodes:
        assert not UNDRAWABLE & node.keys(), path
        assert node.get("additionalProperties", True) is True, path
        # The form draws the first of several types.
        assert isinstance(node["type"], str) or node["type"] == ["string", "array"], path
        assert len(set(node.get("enum", []))) == len(node.get("enum", [])), path
        assert "display_type" not in node or "oneOf" in node, path
        assert "group" not in node or len(path) == 1, path
        if node["type"] == "object":
            assert node.get("properties") or node.get("oneOf"), path
        if node["type"] == "array":
            assert node["items"]["type"] in ("object", "string", "number", "integer"), path
        places = [(field.get("group"), field["order"]) for field in node.get("properties", {}).values()]
        assert len(set(places)) == len(places), path


def test_sql_is_typed_in_a_text_area_and_not_as_tags_that_split_at_commas(nodes):
    for path, node in nodes:
        if path and str(path[-1]).endswith(("_merge", "sql")):
            assert node["multiline"] and node["type"] != "array", path


def test_the_variants_of_a_choice_share_one_constant(nodes):
    choices = [(path, node) for path, node in nodes if "oneOf" in node]
    assert choices
    for path, node in choices:
        assert node["type"] == "object" and "properties" not in node, path
        constants = [
            {name: field["const"] for name, field in variant["properties"].items() if "const" in field}
            for variant in node["oneOf"]
        ]
        [shared] = set.intersection(*map(set, constants))
        assert len({found[shared] for found in constants}) == len(constants), path


def test_the_metadata_has_the_version_and_an_icon(connector, metadata):
    version = tomllib.loads((PROJECT / "Cargo.toml").read_text())["workspace"]["package"]["version"]
    assert metadata["dockerImageTag"] == version
    assert (PROJECT / "spec" / connector.name / metadata["icon"]).is_file()


@pytest.mark.image
def test_the_image_has_the_labels_and_the_entry_point(connector, metadata):
    [image] = json.loads(subprocess.check_output(["docker", "image", "inspect", connector.image]))
    config = image["Config"]
    assert config["Labels"]["io.airbyte.name"] == metadata["dockerRepository"]
    assert config["Labels"]["io.airbyte.version"] == metadata["dockerImageTag"]
    [entry_point] = config["Entrypoint"]
    assert entry_point.startswith("/") and f"AIRBYTE_ENTRYPOINT={entry_point}" in config["Env"]


@pytest.mark.image
def test_the_image_has_its_user_a_home_and_certificates(connector):
    script = (
        "id && touch /airbyte/file && grep -q CERTIFICATE /etc/ssl/certs/ca-certificates.crt && source-mongodb spec"
    )
    printed = subprocess.check_output([*connector.docker_run("--entrypoint=sh"), "-c", script], input=b"")
    assert printed.startswith(b"uid=1000(airbyte) gid=1000(airbyte)")
