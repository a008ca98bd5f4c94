"""Object stores and web addresses, on loopback and with made-up credentials."""

import gzip
import logging
import os
import subprocess
import sys
from contextlib import closing
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from types import SimpleNamespace

import deltalake
import pyarrow as pa
import pytest

from skewcheck.logging import FeatureLogger
from skewcheck.rules.source import Source, without_credentials
from skewcheck.sources.raw import Load
from skewcheck.sources.readers.remote import remote_at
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
    for x in ([8, 9], [1, 2]):
        rows = pa.table({"id": [1, 2], "x": x, "dt": ["a", "a"]})
        deltalake.write_deltalake("s3://bucket/parts", rows, partition_by="dt", mode="overwrite")
    assert mismatches("s3://bucket/parts/dt=a/", OFFLINE) == {"x": 1}
    assert "the Delta table s3://bucket/parts," in refusal("s3://bucket/parts/*/*.parquet", OFFLINE)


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


def client_of(address, monkeypatch, **environment):
    """The settings that the Azure client is given. None is made, so nothing can connect."""
    for name, value in environment.items():
        monkeypatch.setenv(f"AZURE_STORAGE_{name}", value)
    monkeypatch.setattr("pyarrow.fs.AzureFileSystem", lambda account, **settings: {"account": account, **settings})
    return remote_at(Load(None, Source(path=address), "serving"), address)._system


@pytest.mark.parametrize(
    ("address", "connection", "account", "domain"),
    [
        ("abfss://logs@shop.dfs.core.windows.net/a", "", "shop", "core.windows.net"),
        ("abfss://logs@shop.dfs.core.chinacloudapi.cn/a", "", "shop", "core.chinacloudapi.cn"),
        ("az://logs@shop.blob.core.usgovcloudapi.net/a", "EndpointSuffix=core.windows.net", "shop", "core.usgovcloudapi.net"),
        ("abfss://space@onelake.dfs.fabric.microsoft.com/a.Lakehouse/Files", "", "onelake", "fabric.microsoft.com"),
        ("az://logs/a", "AccountName=shop;EndpointSuffix=core.chinacloudapi.cn", "shop", "core.chinacloudapi.cn"),
        ("az://logs/a", "AccountName=shop;BlobEndpoint=https://shop.blob.example.test", "shop", "example.test"),
    ],
)  # fmt: skip
def test_an_azure_client_is_for_the_host_that_is_named(address, connection, account, domain, monkeypatch):
    assert client_of(address, monkeypatch, CONNECTION_STRING=connection, SAS_TOKEN="sig=made-up") == {
        "account": account,
        "sas_token": "?sig=made-up",
        "blob_storage_authority": f".blob.{domain}",
        "dfs_storage_authority": f".dfs.{domain}",
    }


def test_one_azure_accounts_token_is_not_given_to_another(monkeypatch):
    client = client_of("abfss://logs@other.dfs.core.windows.net/a", monkeypatch, ACCOUNT="shop", SAS_TOKEN="s3cret")
    assert "s3cret" not in str(client)


@pytest.mark.parametrize(("options", "region"), [("", "cn-north-1"), ("?region=eu-west-1", "eu-west-1")])
def test_the_aws_region_is_passed_on(options, region, monkeypatch):
    monkeypatch.setenv("AWS_REGION", "cn-north-1")
    monkeypatch.setattr("pyarrow.fs.FileSystem", SimpleNamespace(from_uri=lambda uri: (uri, "")))
    address = f"s3://bucket/log{options}"
    assert remote_at(Load(None, Source(path=address), "serving"), address)._system == f"s3://bucket?region={region}"


@pytest.mark.server
def test_a_bucket_in_another_region_than_the_jobs_is_read(s3, s3_endpoint, monkeypatch):
    class InIreland(BaseHTTPRequestHandler):
        def do_GET(self):
            status, headers, body = 400, {"x-amz-bucket-region": "eu-west-1", "Content-Length": "0"}, b""
            if "/eu-west-1/" in self.headers["Authorization"]:
                moto = HTTPConnection(s3_endpoint.removeprefix("http://"))
                moto.request(self.command, self.path, headers=dict(self.headers))
                with closing(moto), moto.getresponse() as answer:
                    status, headers, body = answer.status, dict(answer.headers), answer.read()
            self.send_response_only(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body)

        do_HEAD = do_GET

    with serving(InIreland, {}) as host:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{host}")
        assert mismatches("s3://bucket/log", OFFLINE) == {"x": 1}


@pytest.mark.server
def test_the_logger_writes_to_s3_and_counts_what_it_cannot(s3, caplog):
    for bucket, counts in (("bucket", (2, 0, 0)), ("made-up:s3cret@absent", (0, 0, 2))):
        with FeatureLogger(f"s3://{bucket}/served/", "id") as log:
            log.write([{"id": 1, "x": 1}, {"id": 2, "x": 2}])
        assert log.counts == counts
    assert mismatches("s3://bucket/served", OFFLINE) == {"x": 1}
    assert "it does not exist" in caplog.text and "s3cret" not in caplog.text


@pytest.mark.server
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_worker_forked_after_the_logger_reached_s3_writes_and_exits(s3):
    code = """
import os, signal, sys
from skewcheck.logging import FeatureLogger
with FeatureLogger("s3://bucket/forked", "id") as log:
    log.write({"id": 1, "x": 1})
if os.fork():
    sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
signal.alarm(60)
log.write({"id": 2, "x": 2})
"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, timeout=120).returncode == 0
    assert mismatches("s3://bucket/forked", OFFLINE) == {"x": 1}
