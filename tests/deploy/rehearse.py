#!/usr/bin/env python3
"""Runs the Compose file's commands with a network namespace for each container and a folder for each volume.

tests/deploy/run starts it in network, mount and PID namespaces of its own, which end with it.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

assert os.getpid() == 1, "run tests/deploy/run"
binary, scratch = Path(sys.argv[1]), Path(sys.argv[2])
services = json.loads((scratch / "compose.json").read_text())["services"]
nodes = ["node1", "node2", "node3"]
dockerfile = Path("docs/deploy/Dockerfile").read_text().splitlines()
image_env = next(line for line in dockerfile if line.startswith("ENV ")).split()[1:]


def run(line):
    subprocess.run(line.split(), check=True)


def connect():
    run("mount -t tmpfs none /run")
    run("ip link add hub type bridge")
    run("ip link set hub up")
    hosts = "127.0.0.1 localhost\n"
    for number, name in enumerate(services, 1):
        run(f"ip netns add {name}")
        run(f"ip link add {name} type veth peer name eth0 netns {name}")
        run(f"ip link set {name} master hub up")
        run(f"ip -n {name} address add 10.0.0.{number}/24 dev eth0")
        run(f"ip -n {name} link set eth0 up")
        run(f"ip -n {name} link set lo up")
        hosts += f"10.0.0.{number} {name}\n"
    (scratch / "hosts").write_text(hosts)
    run(f"mount --bind {scratch}/hosts /etc/hosts")
    (scratch / "waypost").symlink_to(binary)


def start(name, words=None):
    """Starts the service's own command, or `words` as `docker compose exec` would."""
    service = services[name]
    words = words or (service["entrypoint"] or ["waypost"]) + service["command"]
    words = ["env", "-i", f"PATH={scratch}:/usr/bin:/bin", *image_env, *words]
    for volume in service["volumes"]:
        folder = scratch / "volumes" / volume["source"]
        folder.mkdir(parents=True, exist_ok=True)
        words = [word.replace(volume["target"], str(folder)) for word in words]
    words = [word.replace("$$", "$") for word in words]
    return subprocess.Popen(["ip", "netns", "exec", name, *words], stdout=subprocess.PIPE, text=True)


def waypost(node, line):
    command = start(node, ["waypost", *line.split()])
    output = command.communicate(timeout=60)[0]
    assert command.returncode == 0, f"{line} failed on {node}"
    return output


def up():
    running = [start("node1")]
    assert start("invite").wait(timeout=120) == 0
    running += [start(node) for node in nodes[1:]]
    for node in running:
        assert node.stdout.readline().startswith("ready")
    for _ in range(120):
        status = json.loads(waypost("node3", "cluster status --json"))
        if status["healthy"] and status["tolerates"] == 1:
            return running
        time.sleep(0.5)
    sys.exit(f"the cluster did not become healthy: {status}")


def down(running):
    for node in running:
        node.terminate()
    assert [node.wait(timeout=30) for node in running] == [0, 0, 0]


connect()
running = up()
waypost("node1", "peer add bob")
waypost("node2", "send bob kept")
down(running)
running = up()
assert waypost("node3", "recv --as bob --count 1") == "kept\n"
down(running)
print("the Compose file's commands form a cluster, which keeps a message across a restart")
