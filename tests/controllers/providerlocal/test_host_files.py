"""What touches the machine itself: the backup folder, the hosts file and the interfaces."""

import asyncio
import errno
import os
import stat
from ipaddress import IPv4Address

import pytest
from hypothesis import given
from hypothesis import strategies as st

from controllers.providerlocal import hostip
from controllers.providerlocal.backup.folder import BackupFolder
from controllers.providerlocal.dns.hosts import BEGIN, END, DamagedSection, set_host, with_host
from ctrlpy import RetryError, TerminalError


@pytest.fixture
def outside(tmp_path):
    """A file next to the backup folder `buckets`, in which links lead to it."""
    precious = tmp_path / "outside" / "entry" / "precious"
    precious.parent.mkdir(parents=True)
    precious.write_text("keep")
    (tmp_path / "buckets" / "real" / "full").mkdir(parents=True)
    (tmp_path / "buckets" / "link").symlink_to(tmp_path / "outside")
    (tmp_path / "buckets" / "real" / "link").symlink_to(precious.parent)
    (tmp_path / "buckets" / "real" / "full" / "link").symlink_to(precious.parent)
    return precious


@pytest.mark.parametrize(
    "names",
    [
        ("..", "outside"),
        ("../outside", "entry"),
        ("{tmp}/outside", "entry"),
        ("link", "entry"),
        ("link",),
        ("real", "link"),
        ("real", "full"),
        ("real",),
        ("", "real"),
        (".",),
        ("a\0b", "entry"),
        ("x" * 300, "entry"),
    ],
)
async def test_removal_never_leaves_the_backup_folder(tmp_path, outside, names):
    await BackupFolder(tmp_path / "buckets").remove(*(n.format(tmp=tmp_path) for n in names))
    assert outside.read_text() == "keep"
    assert (tmp_path / "buckets" / "real").exists() == (names != ("real",))


async def test_a_bucket_is_neither_a_link_nor_a_path(tmp_path, outside):
    folder = BackupFolder(tmp_path / "buckets")
    with pytest.raises(RetryError, match="move it away"):
        await folder.create_bucket("link")
    with pytest.raises(TerminalError):
        await folder.create_bucket("../new")
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize("temporary", [True, False])
async def test_only_a_temporary_backup_folder_goes_at_the_end(tmp_path, temporary):
    folder = BackupFolder(None if temporary else tmp_path)
    keeping = asyncio.create_task(folder.keep())
    await folder.create_bucket("one")
    assert (folder.path / "one").is_dir()
    keeping.cancel()
    await asyncio.wait([keeping])
    assert (folder.path / "one").exists() == folder.path.exists() != temporary


@given(st.text(alphabet="ab.# \t\r\n"))
def test_adding_and_removing_a_host_restores_any_file(text):
    added = with_host(text, "a.test", ["127.0.0.2"])
    assert "127.0.0.2 a.test" in added.split("\n")
    assert with_host(added, "a.test", ["127.0.0.2"]) == added
    assert with_host(added, "a.test", []) == text


def test_a_section_is_sorted_and_stays_where_it_is():
    text = f"{BEGIN}\n127.0.0.9 b.test\n127.0.0.5 a.test\n{END}\n127.0.0.1 a.test\n"
    assert with_host(text, "a.test", ["127.0.0.3", "127.0.0.2"]) == (
        f"{BEGIN}\n127.0.0.2 a.test\n127.0.0.3 a.test\n127.0.0.9 b.test\n{END}\n127.0.0.1 a.test\n"
    )


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("a.test", "b.test"),
        ("a.test", "127.0.0.2 b.test"),
        ("a.test", "::1%x\n127.0.0.2 b.test"),
        ("*.a.test", "127.0.0.2"),
        ("a.test b.test", "127.0.0.2"),
        ("a.test\n", "127.0.0.2"),
        ("", "127.0.0.2"),
    ],
)
def test_only_ips_and_host_names_reach_the_file(name, value):
    assert with_host("before\n", name, [value]) == "before\n"


@pytest.mark.parametrize("marks", [[BEGIN], [END], [END, BEGIN], [BEGIN, END, BEGIN, END]])
def test_a_damaged_section_is_reported_and_left_alone(tmp_path, marks):
    text = "\n127.0.0.1 localhost\n".join([*marks, ""])
    (tmp_path / "hosts").write_text(text)
    with pytest.raises(DamagedSection, match=r"hosts: .*repair"):
        set_host(tmp_path / "hosts", "a.test", ["127.0.0.2"])
    assert (tmp_path / "hosts").read_text() == text


@pytest.mark.parametrize("mount_point", [False, True])
def test_the_hosts_file_keeps_its_bytes_mode_and_links(tmp_path, monkeypatch, mount_point):
    def busy(*_):
        raise OSError(errno.EBUSY, "busy")

    if mount_point:
        monkeypatch.setattr(os, "replace", busy)
    real, link = tmp_path / "real", tmp_path / "hosts"
    real.write_bytes(b"# caf\xe9\r\n")
    real.chmod(0o640)
    link.symlink_to(real)
    set_host(link, "a.test", ["127.0.0.2"])
    assert b"\n127.0.0.2 a.test\n" in real.read_bytes()
    set_host(link, "a.test", [])
    assert real.read_bytes() == b"# caf\xe9\r\n"
    assert stat.S_IMODE(real.stat().st_mode) == 0o640
    assert link.is_symlink()
    assert sorted(tmp_path.iterdir()) == [link, real]


def test_the_host_ip_is_the_first_outside_loopback():
    loopback, first, second = map(IPv4Address, ["127.0.0.1", "192.0.2.7", "192.0.2.1"])
    assert hostip.first_outside_loopback([loopback, first, second]) == "192.0.2.7"
    assert hostip.first_outside_loopback([]) == "127.0.0.1"
    assert loopback in hostip.interface_addresses()
