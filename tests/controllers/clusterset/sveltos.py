"""The rule of Sveltos's set controllers, over objects in wire form.

It follows addon-controller as of August 2026, with its quirks, and uses nothing of the plugin.
"""

GROUP = "lib.projectsveltos.io"


def next_status(set_, clusters, shuffle):
    """The status after one pass. Sveltos lists clusters in no fixed order, hence `shuffle`."""
    spec, home = set_["spec"], set_["metadata"].get("namespace")
    wanted = spec["clusterSelector"].get("matchLabels", {})
    matching, connections = [], {}
    for cluster in clusters:
        metadata, status = cluster["metadata"], cluster["status"]
        name, namespace = metadata["name"], metadata["namespace"]
        connections[namespace, name] = status.get("connectionStatus")
        labelled = wanted and wanted.items() <= metadata.get("labels", {}).items()
        if labelled and status.get("ready") and home in (None, namespace):
            kind = {"apiVersion": cluster["apiVersion"], "kind": cluster["kind"]}
            matching.append(kind | {"name": name, "namespace": namespace})
    shuffle(matching)
    matching += [ref | ({"namespace": home} if home else {}) for ref in spec.get("clusterRefs", ())]

    picks = set_.get("status", {}).get("selectedClusterRefs", [])
    ours = [ref for ref in matching if ref["apiVersion"].startswith(f"{GROUP}/")]
    # A SveltosCluster that cannot be read ends the pass, which still saves what matches.
    if all((ref["namespace"], ref["name"]) in connections for ref in ours):
        down = [ref for ref in ours if connections[ref["namespace"], ref["name"]] == "Down"]
        healthy = [ref for ref in matching if ref not in down]
        picks, limit = [ref for ref in picks if ref in healthy], spec["maxReplicas"]
        if len(picks) > limit:
            # It drops one too many, and its next pass fills that place.
            picks = picks[: max(limit - 1, 0)]
        else:
            picks = [*picks, *(ref for ref in healthy if ref not in picks)][:limit]
    return {"matchingClusterRefs": matching or None, "selectedClusterRefs": picks or None}
