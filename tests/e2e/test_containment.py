"""The rig as seen from inside. These tests read the kernel's tables, and try no way out."""

import json
from pathlib import Path

import pytest

from checks.node.commands import run
from checks.node.rig import BRIDGE, POD_RANGE, SERVICE_RANGE

pytestmark = pytest.mark.usefixtures("rig")


def ip(*args):
    return json.loads(run("ip", "-json", "-details", *args))


def test_the_only_routes_lead_to_pods_and_services():
    assert {(each["dst"], each["dev"]) for each in ip("route")} == {
        (POD_RANGE, BRIDGE),
        (SERVICE_RANGE, BRIDGE),
    }
    everything = [*ip("-4", "route", "show", "table", "all"), *ip("-6", "route", "show")]
    assert [each for each in everything if each["dst"] == "default" or "gateway" in each] == []


def test_the_only_links_are_the_bridge_and_its_pods():
    others = [link for link in ip("link", "show", "up") if link and link.get("master") != BRIDGE]
    assert {link["ifname"] for link in others} == {"lo", BRIDGE}


def test_no_mount_of_the_host_can_be_written(rig):
    visible = {}
    for line in Path("/proc/self/mountinfo").read_text().splitlines():
        point, options = line.split()[4:6]
        visible[Path(point)] = options.split(",")[0]
    writable = {point for point, mode in visible.items() if mode == "rw"}

    private = ("/run", "/var/lib", "/sys/fs/cgroup", "/proc/sys/net", rig.folder)
    assert {str(p) for p in writable if not any(map(p.is_relative_to, private))} <= {
        *("/proc", "/dev/shm", "/var/cache", "/var/log", "/var/tmp"),
        *("/etc/hosts", "/etc/resolv.conf", "/etc/ld.so.cache"),
    }
    assert [visible[Path(point)] for point in ("/", "/sys", "/proc/sys")] == ["ro"] * 3


def test_the_name_server_forwards_nothing(rig):
    assert Path("/etc/resolv.conf").read_text() == "nameserver 10.77.0.1\n"
    assert "forward" not in (rig.state / "Corefile").read_text()
