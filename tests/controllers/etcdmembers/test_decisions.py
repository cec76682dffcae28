import pytest

from controllers.etcdmembers import versions
from controllers.etcdmembers.decisions import decide, first_record
from controllers.etcdmembers.record import Record, Site
from controllers.etcdmembers.survey import Member, Seat, Survey
from ctrlpy import RetryError, TerminalError

SITE = Site(namespace="ns", workload="db", service="peer", claim_template="data", peer_port=2380)


def url(ordinal, tls=False):
    return SITE.peer_url(SITE.pod(ordinal), tls=tls)


def survey(pods, members, claims=""):
    """Each argument has a letter for each ordinal, and a dash where there is nothing.

    Pods: h healthy, d down, e down without data, q running without a quorum, x healthy in another
    cluster, m healthy but its gateway is mute, t healthy with TLS, o healthy with an old template.
    Members: v voter, l learner, n learner that has never started. Claims: c kept, r retired.
    """
    seats = {
        ordinal: Seat(
            healthy=letter in "hxmto",
            empty=letter == "e",
            peer_url=None if letter == "o" else url(ordinal, letter == "t"),
            cluster_id="other" if letter == "x" else "ours" if letter in "hqto" else None,
        )
        for ordinal, letter in enumerate(pods)
        if letter != "-"
    }
    listed = [
        Member(id=str(n), ordinal=n, peer_urls=[url(n)], started=each != "n", learner=each != "v")
        for n, each in enumerate(members)
        if each != "-"
    ]
    kept = {n: letter == "r" for n, letter in enumerate(claims) if letter != "-"}
    return Survey(seats=seats, members=listed, claims=kept)


def outcome(decision):
    step = decision.step
    return f"{step.verb} {step.ordinal}" if step else decision.reason


@pytest.mark.parametrize(
    ("pods", "members", "claims", "wanted", "expected", "size"),
    [
        ("hhh", "vvv", "ccc", 3, "", 3),
        ("dhh", "vvv", "ccc", 3, "MemberUnhealthy", 3),
        # Growing.
        ("h", "v", "c", 3, "add 1", 1),
        ("h", "vn", "c", 3, "ChangingMembers", 2),
        ("he", "vn", "cc", 3, "start 1", 2),
        ("hq", "vl", "cc", 3, "promote 1", 2),
        ("hh", "vv", "cc", 3, "add 2", 2),
        ("dhh", "vvv", "ccc", 5, "MemberUnhealthy", 3),
        ("o", "v", "c", 3, "Restarting", 1),
        ("h", "v", "cc", 3, "ClaimInTheWay", 1),
        ("h", "v", "cr", 3, "discard 1", 1),
        # Shrinking.
        ("hhhhh", "vvvvv", "ccccc", 3, "retire 4", 5),
        ("hhhhd", "vvvv", "ccccr", 3, "retire 3", 4),
        ("hhhdh", "vvvvv", "ccccc", 3, "retire 3", 5),
        ("dhhhh", "vvvvv", "ccccc", 3, "retire 4", 5),
        ("ddhhh", "vvvvv", "ccccc", 3, "MemberUnhealthy", 5),
        ("dhh", "vvv", "ccc", 1, "MemberUnhealthy", 3),
        ("hhh", "vvv", "cccrr", 3, "discard 3", 3),
        ("hhh", "vvv", "ccccc", 3, "", 3),
        ("hhh", "vvv", "ccr", 3, "", 3),
        ("hhh", "vvvn", "ccc", 3, "retire 3", 4),
        # A lost volume.
        ("hhe", "vvv", "ccc", 3, "remove 2", 3),
        ("hhe", "vv", "ccc", 3, "add 2", 3),
        ("ehh", "-vv", "ccc", 3, "add 0", 3),
        ("hhe", "vvn", "ccc", 3, "start 2", 3),
        ("hhe", "vvl", "ccc", 3, "remove 2", 3),
        ("ehehh", "-vvvv", "ccccc", 5, "remove 2", 5),
        ("heh", "v-v", "ccc", 2, "add 1", 3),
        # The list of members outranks the number of Pods.
        ("hh", "vvv", "cc", 3, "MemberUnhealthy", 3),
        ("hht", "vvv", "ccc", 3, "readdress 2", 3),
        # Without a list, nobody is added or removed.
        ("ddd", "", "", 5, "MembersUnreachable", 3),
        ("mmm", "", "", 1, "MembersUnreachable", 3),
        ("qde", "", "", 3, "NoQuorum", 3),
        ("qee", "", "", 3, "DataLost", 3),
        ("e", "", "", 1, "DataLost", 1),
        ("hxx", "v", "ccc", 3, "SplitCluster", 3),
    ],
)
def test_the_next_step(pods, members, claims, wanted, expected, size):
    record = Record(size=len(pods), phase="Steady")
    decision = decide(SITE, record, survey(pods, members, claims), wanted)
    assert (outcome(decision), decision.record.size) == (expected, size)
    assert bool(decision.message) == bool(expected)
    if decision.step:
        assert (decision.record.phase, decision.may_restart) == ("Changing", False)


@pytest.mark.parametrize(
    ("pods", "members", "allowed"),
    [
        ("hhh", "vvv", True),
        ("mmm", "", True),
        ("ddd", "", False),
        ("hxx", "v", False),
        ("hhh", "vvn", False),
    ],
)
def test_when_a_healthy_member_may_restart(pods, members, allowed):
    record = Record(size=3, phase="Steady")
    assert decide(SITE, record, survey(pods, members), 3).may_restart == allowed


def test_a_member_that_is_no_pod_stops_everything():
    seen = survey("hhh", "vvv")
    stranger = Member(id="9", ordinal=None, peer_urls=["http://elsewhere:2380"])
    seen = Survey(seats=seen.seats, members=[*seen.members, stranger])
    decision = decide(SITE, Record(size=3, phase="Steady"), seen, 5)
    assert (outcome(decision), decision.may_restart) == ("UnknownMembers", False)
    assert "http://elsewhere:2380" in decision.message


@pytest.mark.parametrize(
    ("phase", "pods", "members", "becomes", "size"),
    [
        ("Founding", "ddd", "", "Founding", 3),
        ("Founding", "hhd", "vvv", "Changing", 3),
        ("Unconfirmed", "e", "", "Founding", 3),
        ("Unconfirmed", "eed", "", "Unconfirmed", 3),
        ("Unconfirmed", "h", "v", "Changing", 1),
        ("Changing", "eee", "", "Changing", 3),
    ],
)
def test_a_cluster_is_founded_only_while_there_has_never_been_data(
    phase, pods, members, becomes, size
):
    record = decide(SITE, Record(size=len(pods), phase=phase), survey(pods, members), 3).record
    assert (record.phase, record.size) == (becomes, size)
    state = record.bootstrap(SITE, 0)["initial-cluster-state"]
    assert (state == "new") == (becomes == "Founding")


def test_only_the_learner_may_start_without_data():
    record = decide(SITE, Record(size=3, phase="Steady"), survey("heh", "vnv"), 3).record
    lists = [record.bootstrap(SITE, ordinal)["initial-cluster"] for ordinal in range(3)]
    assert lists[1] == ",".join(f"db-{ordinal}={url(ordinal)}" for ordinal in range(3))
    assert "://" not in lists[0] + lists[2]
    record = decide(SITE, record, survey("hhh", "vlv"), 3).record
    assert "://" not in record.bootstrap(SITE, 1)["initial-cluster"]


@pytest.mark.parametrize(
    ("claims", "size", "phase"),
    [([], 3, "Founding"), ([0], 1, "Unconfirmed"), ([0, 2, 4], 5, "Unconfirmed")],
)
def test_leftover_claims_decide_the_first_size(claims, size, phase):
    assert first_record(SITE, 3, claims) == Record(size=size, phase=phase)


def test_too_few_leftover_claims_are_named():
    with pytest.raises(RetryError, match="data-db-2 are left"):
        first_record(SITE, 3, [2])


@pytest.mark.parametrize(
    ("image", "running", "fault"),
    [
        ("etcd:v3.5.21", ["host:5000/etcd:3.4.13-0"], None),
        ("etcd:3.6.1", ["etcd:3.6.5-0"], None),
        ("etcd:3.6.5-0", ["quay.io/coreos/etcd:v3.4.13"], "skip a minor version"),
        ("etcd:3.6.5@sha256:ab", ["etcd:3.5.0", "etcd:3.4.0"], "skip a minor version"),
        ("etcd:3.9", ["etcd:3.10.0"], "go back"),
        ("etcd:latest", ["etcd:3.4.0"], None),
        ("etcd:3.6.5", ["etcd@sha256:3.4", "wrapper:v0.5.0"], None),
    ],
)
def test_an_image_may_go_up_by_one_minor_version(image, running, fault):
    if fault is None:
        versions.check(image, running)
    else:
        with pytest.raises(TerminalError, match=fault):
            versions.check(image, running)
