"""Runs a node, and has outside programs use it. `tests/clients/run` starts this."""

import asyncio
import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

DOCS = Path(__file__).resolve().parents[2] / "docs"
PATIENCE = 120


def output(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, timeout=PATIENCE).stdout


@contextlib.contextmanager
def running(*command, **options):
    with subprocess.Popen(command, text=True, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


def example(page, language):
    return re.search(rf"^```{language}\n(.*?)^```", (DOCS / page).read_text(), re.MULTILINE | re.DOTALL).group(1)


def backlog(name):
    return json.loads(output("waypost", "peer", "info", name, "--json"))["backlog"]["messages"]


def follow_http_page():
    printed = output("bash", "-euc", example("http.md", "sh"))
    assert '"status":"stored"' in printed and '"body":"hello"' in printed, printed
    assert backlog("bob") == 0

    environment = {**os.environ, "TOKEN": output("waypost", "peer", "token", "bob").strip()}
    receiver = (sys.executable, "-c", example("http.md", "python"))
    with running(*receiver, env=environment, stdout=subprocess.PIPE) as process:
        for body in ("one", "twø"):
            output("waypost", "--as", "alice", "send", "bob", body, "--wait-ack")
            assert process.stdout.readline() == f"alice says {body}\n"


async def follow_mcp_page():
    output("bash", "-euc", example("mcp.md", "sh"))
    entry = json.loads(example("mcp.md", "json"))["mcpServers"]["waypost"]
    async with Client(StdioServerParameters(**entry)) as client:
        assert "ada: agent, idle (you)" in await call(client, "peers")


async def call(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result
    return result.content[0].text


def transport(kind, name, http):
    url = f"{os.environ['URL']}/{kind}"
    if kind == "stdio":
        return StdioServerParameters(command="waypost", args=["--home", f"homes/{name}", "mcp"])
    return sse_client(url, dict(http.headers)) if kind == "sse" else streamable_http_client(url, http_client=http)


async def converse(kind, mode):
    """A Python agent asks, and a TypeScript agent answers. Neither passes a cursor."""
    asker, partner = (f"{language}-{kind}-{mode}" for language in ("py", "ts"))
    output("waypost", "peer", "add", asker, partner, "--profile", "agent", "--into", "homes")
    tokens = {name: output("waypost", "peer", "token", name).strip() for name in (asker, partner)}
    environment = {**os.environ, "TOKEN": tokens[partner]}
    with running("node", sys.argv[1], kind, mode, f"homes/{partner}", env=environment) as process:
        async with (
            httpx2.AsyncClient(headers={"Authorization": f"Bearer {tokens[asker]}"}, timeout=PATIENCE) as http,
            Client(transport(kind, asker, http), mode=mode) as client,
        ):
            assert {"send", "inbox"} <= {tool.name for tool in (await client.list_tools()).tools}
            await call(client, "status", activity="working", line="asking")
            for question in ("eins", "zwö", "三"):
                assert (await call(client, "send", to=partner, body=question)).startswith("stored")
                text = await call(client, "inbox", wait=60)
                assert re.findall(r"^<untrusted.*\n(.*)", text, re.MULTILINE) == [f"re: {question}"], text
            assert await call(client, "inbox", wait=0) == "No mail."
            assert backlog(asker) == 0
            print(f"ok: a conversation over {kind}, in revision {client.protocol_version}")
        output("waypost", "interrupt", partner)
        assert process.wait(PATIENCE) == 0


def main():
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        os.environ.update(WAYPOST_HOME="node", no_proxy="127.0.0.1")
        serve = ("waypost", "serve", "--listen", "127.0.0.1:0")
        with open("log", "w") as log, running(*serve, stdout=subprocess.PIPE, stderr=log) as node:
            assert node.stdout.readline().startswith("ready"), Path("log").read_text()
            os.environ["URL"] = re.search(r"serving HTTP at (\S+)", Path("log").read_text()).group(1)
            follow_http_page()
            asyncio.run(asyncio.wait_for(follow_mcp_page(), PATIENCE))
            print("ok: the manual's examples")
            for kind in ("stdio", "mcp", "sse"):
                for mode in ("legacy", "auto"):
                    asyncio.run(asyncio.wait_for(converse(kind, mode), PATIENCE))


main()
