"""A real S3 server on loopback: SeaweedFS, with one user who may do everything."""

import json
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import botocore.session
import pytest

from tests.mlflow_server import QUIET
from tests.programs import program
from tests.servers import free_ports, running

ACCESS_KEY, SECRET_KEY = "tester", "a-secret-that-opens-buckets"
PRIVATE, PUBLIC = "private", "public"


@dataclass(frozen=True)
class S3Server:
    url: str

    @classmethod
    @contextmanager
    def start(cls, folder: Path):
        keys = {"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}
        users = [
            {
                "name": "tester",
                "credentials": [keys],
                "actions": ["Admin", "Read", "Write", "List"],
            },
            {"name": "anonymous", "actions": [f"Read:{PUBLIC}", f"List:{PUBLIC}"]},
        ]
        (folder / "users.json").write_text(json.dumps({"identities": users}))
        parts = ("master", "volume", "filer", "s3")
        flags = [f"{part}.port{kind}" for part in parts for kind in ("", ".grpc")]
        ports = dict(zip(flags, free_ports(len(flags)), strict=True))
        command = [
            *(program("weed"), "server", "-s3", f"-dir={folder}", "-s3.config=users.json"),
            *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"),
            *("-s3.port.iceberg=0", "-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock"),
            *("-master.volumeSizeLimitMB=64", "-volume.max=32", "-master.raftHashicorp"),
            *(f"-{flag}={port}" for flag, port in ports.items()),
        ]
        server = cls(f"http://127.0.0.1:{ports['s3.port']}")
        with running(command, f"{server.url}/status", folder / "weed.log"):
            for bucket in (PRIVATE, PUBLIC):
                server.client.create_bucket(Bucket=bucket)
            yield server

    @property
    def environment(self):
        return QUIET | {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        }

    @cached_property
    def client(self):
        return botocore.session.Session().create_client(
            "s3",
            region_name="us-east-1",
            endpoint_url=self.url,
            aws_access_key_id=ACCESS_KEY,
            aws_secret_access_key=SECRET_KEY,
        )

    def upload_in_parts(self, file: Path, key: str, part_bytes: int) -> None:
        """Uploads as `aws s3 cp` does a large file, which gives its ETag another form."""
        where, parts = {"Bucket": PRIVATE, "Key": key}, []
        where["UploadId"] = self.client.create_multipart_upload(**where)["UploadId"]
        with file.open("rb") as content:
            while body := content.read(part_bytes):
                number = {"PartNumber": len(parts) + 1}
                reply = self.client.upload_part(**where, **number, Body=body)
                parts.append(number | {"ETag": reply["ETag"]})
        self.client.complete_multipart_upload(**where, MultipartUpload={"Parts": parts})

    def upload(self, folder: Path, path: str, bucket=PRIVATE) -> str:
        for file in filter(Path.is_file, folder.rglob("*")):
            key = f"{path}/{file.relative_to(folder)}"
            self.client.put_object(Bucket=bucket, Key=key, Body=file.read_bytes())
        return f"s3://{bucket}/{path}"


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    with S3Server.start(tmp_path_factory.mktemp("s3")) as server:
        yield server
