"""Hosts for tests. Each has its own network, name and processes, and a bridge joins them all."""

import contextlib
import json
import os
import subprocess
from pathlib import Path

import pytest

from harness import end_family, galop, start, wait_until

IS_ROOT = os.getuid() == 0
AS_OWNER = [] if IS_ROOT else ["--user", "--preserve-credentials"]
PARTS = ["--net", "--uts", "--ipc", "--pid"]


def need_ucx():
    backends = json.loads(galop("info", "--json").stdout)["backends"]
    if reason := next(each for each in backends if each["name"] == "ucx").get("reason"):
        pytest.skip(reason)


class Hosts(contextlib.ExitStack):
    """Host i has the address 10.0.0.(i + 1). Leaving the context ends all that runs on them."""

    def __init__(self, count):
        super().__init__()
        self.count, self.pids = count, []

    def __enter__(self):
        need_ucx()
        with contextlib.ExitStack() as undo:
            undo.callback(self.close)
            self.build()
            undo.pop_all()
        return self

    def build(self):
        owner = [] if IS_ROOT else ["--map-root-user"]
        make = "ip link add hub type bridge && ip link set hub up && echo && exec sleep 3600"
        switch = self.keep(start("unshare", "--net", *owner, "sh", "-c", make))
        if not switch.stdout.readline():
            pytest.skip("this host lacks ip, or does not allow namespaces and bridges")
        self.at_switch = ["nsenter", f"--target={switch.pid}", "--net", *AS_OWNER]
        for host in range(self.count):
            self.add(host)

    def add(self, host):
        new = ["unshare", *PARTS, "--fork", "--kill-child", "--mount-proc"]
        make = f"hostname host{host} && echo && exec sleep 3600"
        process = self.keep(start(*self.at_switch, *new, "sh", "-c", make))
        assert process.stdout.readline(), process.stderr.read()
        pid = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().strip()
        self.pids.append(pid)
        self.ip(f"link add port{host} master hub up type veth peer name wire netns {pid}")
        plug_in = "mount -t sysfs sysfs /sys && ip link set lo up && ip link set wire up"
        self.check(host, f"{plug_in} && ip address add {self.address(host)}/24 dev wire")
        state = Path(f"/proc/{pid}/root/sys/class/net/wire/operstate")
        assert wait_until(lambda: state.read_text() == "up\n", 10)

    def keep(self, process):
        self.enter_context(process)
        self.callback(end_family, process)
        return process

    def ip(self, words):
        subprocess.run([*self.at_switch, "ip", *words.split()], check=True, timeout=10)

    def check(self, host, script):
        subprocess.run([*self.on(host), "sh", "-c", script], check=True, timeout=10)

    @staticmethod
    def address(host):
        return f"10.0.0.{host + 1}"

    def on(self, host):
        """What to put before a command."""
        target = f"--target={self.pids[host]}"
        return ["nsenter", target, *PARTS, "--mount", *AS_OWNER, f"--wd={Path.cwd()}"]

    def start(self, host, *command, **options):
        return self.keep(start(*self.on(host), *command, **options))

    def cut_off(self, host):
        """Its packets vanish, and no side is told."""
        self.ip(f"link set port{host} nomaster")

    def plug_in(self, host):
        self.ip(f"link set port{host} master hub")

    def counter(self, host, name):
        folder = Path(f"/proc/{self.pids[host]}/root/sys/class/net/wire/statistics")
        return int((folder / name).read_text())

    def bytes_sent(self, host):
        return self.counter(host, "tx_bytes")
