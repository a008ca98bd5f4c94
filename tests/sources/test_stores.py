"""Object stores and web addresses, on loopback and with made-up credentials."""

import gzip
import logging
import os
from pathlib import Path

import deltalake
import pyarrow as pa
import pytest

from skewcheck.rules.source import without_credentials
from tests.sources.helpers import everything_written, mismatches, parquet, refusal, result, run
from tests.sources.servers import Azure, Gcs, Web, serving

OFFLINE = "from x([1, 3])"


@pytest.fixture(autouse=True)
def no_real_cloud(monkeypatch):
    for name in list(os.environ):
        if name.upper().startswith(("AWS_", "AZURE_", "GOOGLE_", "CLOUD_STORAGE_")) or name.upper().endswith("_PROXY"):
            monkeypatch.delenv(name)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
        monkeypatch.setenv(name, os.devnull)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


@pytest.fixture
def objects():
    shards = {
        f"log/dt=2026-03-0{n}/a.parquet": parquet(f"select {n} id, {n} x, 'big' blob", f"{n}.parquet") for n in (1, 2)
    }
    stored = {name: Path(path).read_bytes() for name, path in shards.items()}
    return stored | {"log/_SUCCESS": b"", "text/a b.csv.gz": gzip.compress(b"id,x\n1,1\n2,2\n")}


@pytest.fixture(scope="module")
def s3_endpoint():
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield "http://{}:{}".format(*server.get_host_and_port())
    server.stop()


@pytest.fixture
def s3(no_real_cloud, s3_endpoint, objects, monkeypatch):
    import boto3

    settings = {"ENDPOINT_URL": s3_endpoint, "ACCESS_KEY_ID": "made-up", "SECRET_ACCESS_KEY": "s3cret"}
    for name, value in (settings | {"REGION": "us-east-1", "ALLOW_HTTP": "true"}).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    client = boto3.Session().client("s3", endpoint_url=s3_endpoint, region_name="us-east-1")
    client.create_bucket(Bucket="bucket")
    for name, body in objects.items():
        client.put_object(Bucket="bucket", Key=name, Body=body)
    return client


@pytest.mark.parametrize("path", ["log", "log/", "log/dt=2026-03-0?/*.parquet", "**/a.parquet", "text/a b.csv.gz"])
@pytest.mark.server
def test_s3(s3, path):
    assert mismatches(f"s3://bucket/{path}", OFFLINE) == {"x": 1}


@pytest.mark.server
def test_s3_fetches_only_the_dates_and_columns_asked_for(s3):
    log = {"path": "s3://bucket/log", "where": "dt = '2026-03-02'"}
    assert mismatches(log, "select 2 id, 2 x", ignore=["blob"]) == {"x": 0}
    assert result()["run"]["inputs"][0]["files"] == 1
    assert mismatches(log | {"where": "blob = 'big'"}, OFFLINE, ignore=["blob"]) == {"x": 1}


@pytest.mark.server
def test_s3_names_a_bad_shard_by_its_address(s3):
    s3.put_object(Bucket="bucket", Key="bad/a.parquet", Body=b"cut")
    assert "s3://bucket/bad/a.parquet is cut short" in refusal("s3://bucket/bad", OFFLINE, ignore=["blob"])
    assert "no data file" in refusal("s3://bucket/nothing", OFFLINE)


@pytest.mark.parametrize(("bucket", "status"), [("bucket", 1), ("no-such-bucket", 2)])
@pytest.mark.server
def test_keys_in_an_address_appear_in_no_output(s3, bucket, status):
    ran = run(f"s3://KEYID:s3cret%2F@{bucket}/log", OFFLINE)
    assert ran.status == status
    assert "s3cret" not in everything_written(ran)
    assert "KEYID" not in everything_written(ran)


@pytest.mark.server
def test_delta_on_s3(s3):
    deltalake.write_deltalake("s3://bucket/delta", pa.table({"id": [1, 2], "x": [1, 2]}))
    assert mismatches("s3://bucket/delta", OFFLINE) == {"x": 1}


@pytest.mark.parametrize("path", ["log", "text/a b.csv.gz"])
@pytest.mark.server
def test_gcs(objects, path):
    with serving(Gcs, objects) as host:
        assert mismatches(f"gs://anonymous@bucket/{path}?endpoint_override={host}&scheme=http", OFFLINE) == {"x": 1}


@pytest.mark.parametrize("address", ["az://bucket/log", "abfss://bucket@account.dfs.core.windows.net/text/*.gz"])
@pytest.mark.server
def test_azure(objects, address, monkeypatch):
    with serving(Azure, objects) as host:
        connection = f"AccountName=account;AccountKey=czNjcmV0;BlobEndpoint=http://{host}/account"
        monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", connection)
        assert mismatches(address, OFFLINE) == {"x": 1}


@pytest.mark.parametrize(("signature", "status"), [("right-s3cret", 1), ("wrong-s3cret", 2)])
@pytest.mark.server
def test_a_signed_web_address(objects, signature, status):
    with serving(Web, objects) as host:
        ran = run(f"http://{host}/text/a%20b.csv.gz?sig={signature}", OFFLINE)
    assert ran.status == status
    assert "s3cret" not in everything_written(ran)


@pytest.mark.parametrize(
    ("address", "shown"),
    [
        ("postgresql://ann:p@ss/w?rd@db:5432/shop", "postgresql://ann@db:5432/shop"),
        ("postgresql://db:5432/shop?password=a@b&sslmode=require", "postgresql://db:5432/shop?sslmode=require"),
        ("postgresql://ann:a?b=c@db/shop", "postgresql://ann@db/shop"),
        ("host=db password='a b' user=ann", "host=db password=..."),
        ("s3://KEY:a/b@bucket/log", "s3://bucket/log"),
        ("s3://bucket/ann@example/log-?.csv", "s3://bucket/ann@example/log-?.csv"),
        ("https://token@host/a.csv?X-Amz-Signature=1", "https://host/a.csv"),
        ("abfss://logs@shop.dfs.core.windows.net/a?sv=1&sig=2", "abfss://logs@shop.dfs.core.windows.net/a"),
    ],
)
def test_addresses_are_shown_without_credentials(address, shown):
    assert without_credentials(address) == shown
