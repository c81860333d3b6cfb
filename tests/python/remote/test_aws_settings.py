"""Keys and host names are those that botocore chooses. Hosts are computed, and never asked."""

import itertools
import json
import re

import botocore.exceptions
import botocore.loaders
import botocore.session
import pytest

import feedline as fl

SWITCHES = ["AWS_USE_FIPS_ENDPOINT", "AWS_USE_DUALSTACK_ENDPOINT"]


class Addressed(Exception):
    pass


def compare_addresses(session):
    """False if there was nothing to compare."""

    def stop(request, **_):
        raise Addressed(request.url)

    try:
        client = session.create_client("s3", aws_access_key_id="a", aws_secret_access_key="s")
    except botocore.exceptions.EndpointVariantError:  # the partition has no such host
        return False
    client.meta.events.register("before-send", stop)
    for bucket in ("plain", "with.dot"):
        with pytest.raises((Addressed, botocore.exceptions.BotoCoreError)) as caught:
            client.get_object(Bucket=bucket, Key="k")
        if caught.type is Addressed:
            assert fl._core.remote_address(f"s3://{bucket}/k".encode()) == str(caught.value)
        else:
            with pytest.raises(OSError, match="no FIPS endpoint"):
                fl._core.remote_address(f"s3://{bucket}/k".encode())
    return True


@pytest.fixture
def at_amazon(monkeypatch):
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    monkeypatch.setenv("AWS_S3_US_EAST_1_REGIONAL_ENDPOINT", "regional")


def test_each_partition_has_botocores_hosts(at_amazon, monkeypatch):
    partitions = botocore.loaders.Loader().load_data("partitions")["partitions"]
    regions = [partition["outputs"]["implicitGlobalRegion"] for partition in partitions]
    assert len(regions) >= 8
    session = botocore.session.Session()
    for region in [*regions, "fips-us-gov-east-1", "us-east-2-fips"]:
        monkeypatch.setenv("AWS_DEFAULT_REGION", region)
        for values in itertools.product(["false", "true"], repeat=2):
            for name, value in zip(SWITCHES, values, strict=True):
                monkeypatch.setenv(name, value)
            assert compare_addresses(session) or "true" in values


@pytest.mark.parametrize(
    ("lines", "variables"),
    [
        ("use_fips_endpoint = true\nuse_dualstack_endpoint = True", {}),
        ("use_fips_endpoint = true", {SWITCHES[0]: "false"}),
        ("s3 =\n  use_dualstack_endpoint = true", {SWITCHES[1]: "false"}),
        ("endpoint_url = http://127.0.0.1:1\nuse_fips_endpoint = true", {}),
        ("endpoint_url = http://127.0.0.1:1\nignore_configured_endpoint_urls = true", {}),
    ],
)
def test_a_profile_chooses_botocores_host(lines, variables, at_amazon, tmp_path, monkeypatch):
    (tmp_path / "config").write_text(f"[default]\nregion = us-west-2\n{lines}\n")
    for name, value in (variables | {"AWS_CONFIG_FILE": str(tmp_path / "config")}).items():
        monkeypatch.setenv(name, value)
    assert compare_addresses(botocore.session.Session())


def keys(name):
    return f"aws_access_key_id = {name}\naws_secret_access_key = s\n"


HELPER = "credential_process = cat {folder}/helper.json\n"
SIGN_ON = (
    "sso_start_url=http://127.0.0.1:1\nsso_region=us-east-1\nsso_account_id=1\nsso_role_name=r\n"
)


@pytest.mark.parametrize(
    ("config", "credentials", "variables"),
    [
        (keys("config"), keys("file"), {}),
        (keys("config") + "aws_session_token = other\n", keys("file"), {}),
        (keys("config"), "aws_session_token = other\n", {}),
        ("", keys("file") + "aws_security_token = old\naws_session_token = new\n", {}),
        (keys("config") + HELPER, "", {}),
        (HELPER, keys("file"), {}),
        (keys("config"), HELPER, {}),
        (SIGN_ON, keys("file"), {}),
        ("web_identity_token_file = {folder}/absent\n", keys("file"), {}),
        (SIGN_ON, "", {"AWS_ACCESS_KEY_ID": "variable", "AWS_SECRET_ACCESS_KEY": "s"}),
        ("", keys("file"), {"AWS_PROFILE": "default", "AWS_DEFAULT_PROFILE": "other"}),
    ],
)
def test_the_keys_are_botocores(config, credentials, variables, serve, tmp_path, monkeypatch):
    def answer(request):
        key = re.search("Credential=(.*?)/", request.headers["Authorization"])[1]
        return 200, f"{key} {request.headers['x-amz-security-token']}".encode()

    helper = {"Version": 1, "AccessKeyId": "helper", "SecretAccessKey": "s"}
    (tmp_path / "helper.json").write_text(json.dumps(helper))
    credentials += f"[other]\n{keys('other')}"
    for name, text in [("AWS_CONFIG_FILE", config), ("AWS_SHARED_CREDENTIALS_FILE", credentials)]:
        (tmp_path / name).write_text("[default]\n" + text.format(folder=tmp_path))
        monkeypatch.setenv(name, str(tmp_path / name))
    for name, value in (variables | {"AWS_ENDPOINT_URL": serve(answer)}).items():
        monkeypatch.setenv(name, value)
    try:
        chosen = botocore.session.Session().get_credentials().get_frozen_credentials()
    except botocore.exceptions.BotoCoreError as error:  # nobody has signed on
        with pytest.raises(OSError, match=type(error).__name__):
            fl.open("s3://bucket/k")
    else:
        assert fl.open("s3://bucket/k").read().decode() == f"{chosen.access_key} {chosen.token}"
