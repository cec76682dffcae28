import sys

import pytest

from ctrlpy.sandbox import Sandbox, SandboxError


@pytest.fixture
def cache(monkeypatch, tmp_path):
    """An empty cache, and no way to fill it."""
    for name in ("KUBEBUILDER_ASSETS", "CTRLPY_KUBERNETES_VERSION"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("CTRLPY_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setitem(sys.modules, "rattler", None)
    return tmp_path / "cache"


def link(sandbox, folder):
    folder.mkdir(parents=True)
    for program in (
        sandbox.binaries.etcd,
        sandbox.binaries.kube_apiserver,
        sandbox.binaries.kubectl,
    ):
        (folder / program.name).symlink_to(program)
    return folder


def test_a_cached_version_needs_no_installer(sandbox, cache, monkeypatch):
    default = link(sandbox, cache / "kubernetes-1.34/bin")
    older = link(sandbox, cache / "kubernetes-1.31/bin")
    assert Sandbox().binaries.etcd == default / "etcd"
    assert Sandbox(kubernetes_version="v1.31").binaries.etcd == older / "etcd"
    monkeypatch.setenv("CTRLPY_KUBERNETES_VERSION", "1.31")
    assert Sandbox().binaries.etcd == older / "etcd"


def test_the_cache_defaults_to_the_xdg_folder(sandbox, cache, monkeypatch):
    monkeypatch.delenv("CTRLPY_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache))
    folder = link(sandbox, cache / "ctrlpy/kubernetes-1.34/bin")
    assert Sandbox().binaries.kubectl == folder / "kubectl"


def test_assets_come_before_the_cache_but_never_stand_in_for_another_version(
    sandbox, cache, monkeypatch, tmp_path
):
    link(sandbox, cache / "kubernetes-1.34/bin")
    monkeypatch.setenv("KUBEBUILDER_ASSETS", str(link(sandbox, tmp_path / "assets")))
    assert Sandbox().binaries.etcd == tmp_path / "assets/etcd"
    with pytest.raises(SandboxError, match=r"1\.3 was asked for, but KUBEBUILDER_ASSETS holds"):
        Sandbox(kubernetes_version="1.3").start()
    with pytest.raises(SandboxError, match="kube-controller-manager does not exist"):
        Sandbox().start_controller_manager()


def test_incomplete_assets_are_named(cache, monkeypatch, tmp_path):
    monkeypatch.setenv("KUBEBUILDER_ASSETS", str(tmp_path))
    with pytest.raises(SandboxError, match="no executable etcd, kube-apiserver, kubectl"):
        Sandbox().start()


def test_without_the_extra_the_error_names_it(cache):
    with pytest.raises(SandboxError, match=r"ctrlpy\[sandbox\]"):
        Sandbox().start()


@pytest.mark.parametrize("version", ["latest", "1", "../1.34", "1.34.*"])
def test_a_malformed_version_is_refused(cache, version):
    with pytest.raises(SandboxError, match="is not a Kubernetes version"):
        Sandbox(kubernetes_version=version).start()
