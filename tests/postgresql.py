"""A real PostgreSQL on loopback, in a folder of its own."""

import os
import pwd
import shutil
import subprocess
import tempfile
import uuid
from pathlib import Path

import asyncpg

from tests.programs import program
from tests.servers import free_ports


class Server:
    def __init__(self, *settings):
        self._control = program("pg_ctl")
        [self.port] = free_ports(1)
        own = ("listen_addresses=127.0.0.1", f"port={self.port}", "unix_socket_directories=")
        self._options = " ".join(f"-c {each}" for each in (*own, *settings))
        # It refuses to run as root, whose temporary folders under pytest are closed to others.
        self._user = pwd.getpwnam("nobody") if os.geteuid() == 0 else pwd.getpwuid(os.geteuid())

    def __enter__(self):
        self._folder = Path(tempfile.mkdtemp(prefix="wakeful-postgresql-"))
        os.chown(self._folder, self._user.pw_uid, -1)
        self._run(program("initdb"), "-U", "wakeful", "-A", "trust", "--no-sync", "--no-locale")
        self.start()
        return self

    def __exit__(self, *_):
        if (self._folder / "data/postmaster.pid").exists():
            self.stop()
        shutil.rmtree(self._folder)

    def start(self):
        self._run(self._control, "start", "-o", self._options, "-l", self._folder / "log")

    def stop(self, mode="immediate"):
        self._run(self._control, "stop", "-m", mode)

    async def new_database(self):
        url, name = f"postgresql://wakeful@127.0.0.1:{self.port}", f"jobs_{uuid.uuid4().hex}"
        connection = await asyncpg.connect(f"{url}/postgres")
        await connection.execute(f"CREATE DATABASE {name}")
        await connection.close()
        return f"{url}/{name}?sslmode=disable"

    def _run(self, *command):
        user = {"user": self._user.pw_uid} if os.geteuid() == 0 else {}
        command = [*command, "-D", self._folder / "data"]
        done = subprocess.run(command, cwd=self._folder, capture_output=True, text=True, **user)
        assert done.returncode == 0, done.stdout + done.stderr
