from controllers.etcdmembers.gateway import active_peers


def test_a_peer_is_connected_however_often_etcd_counts_it():
    counts = {"a": 1, "b": 2, "c": 0}
    lines = (
        f'etcd_network_active_peers{{Local="f",Remote="{id}"}} {n}' for id, n in counts.items()
    )
    assert active_peers("\n".join(lines)) == {"10", "11"}
