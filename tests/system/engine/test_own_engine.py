"""The tests' engine leaves that of the host alone. New namespaces stand in for the host."""

import subprocess

import pytest

# A bridge, a firewall chain and a containerd socket, as a running Docker has them.
HOST = """
    set -e
    ip link set lo up
    ip link add docker0 type bridge
    ip address add 172.17.0.1/16 dev docker0
    iptables --new-chain DOCKER
    mkdir -p /run/containerd
    mount -t tmpfs none /run/containerd
    touch /run/containerd/containerd.sock
    echo ready
    exec cat
"""
LOOK = "ip address; ip route; iptables --list-rules; ls /run/containerd"


@pytest.fixture
def within_host():
    command = "unshare", "--net", "--mount", "sh", "-c", HOST
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as host:
        assert host.stdout.readline() == b"ready\n"
        yield "nsenter", f"--target={host.pid}", "--net", "--mount"


def test_the_hosts_bridge_firewall_and_containerd_stay_as_they_were(run_engine, within_host):
    def look():
        return subprocess.check_output([*within_host, "sh", "-ec", LOOK], text=True)

    before = look()
    with run_engine(*within_host) as engine:
        engine.stop()
        engine.start()
    assert "docker0" in before
    assert look() == before
