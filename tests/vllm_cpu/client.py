"""Starts the command that it is given, which serves vLLM, and prints what a client finds. It has its own network."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import httpx2
from openai import DefaultHttpxClient, OpenAI

sys.path.insert(0, str(Path(__file__).parents[1]))
from support.servers import own_environments

subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
with subprocess.Popen(sys.argv[1:], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as server:
    try:
        while not (found := re.search(r"serving \S+ at (\S+)/v1", line := server.stdout.readline())):
            print(line, end="")
            assert line
        url, http = found[1], DefaultHttpxClient(trust_env=False)
        client = OpenAI(base_url=f"{url}/v1", api_key=os.environ["WEIGHTSMITH_API_KEY"], http_client=http)
        request = {
            "model": "m",
            "messages": [{"role": "user", "content": "What is the capital of France?"}],
            "max_tokens": 12,
        }
        asking = {"Origin": "http://example.org", "Access-Control-Request-Method": "POST"}
        sockets = subprocess.check_output(["ss", "--listening", "--tcp", "--numeric", "--no-header"], text=True)
        with httpx2.Client(base_url=url, trust_env=False) as stranger:
            seen = {
                "answer": client.chat.completions.create(**request, temperature=0).choices[0].message.content,
                "without_key": stranger.post("/v1/chat/completions", json=request).status_code,
                "invocations": stranger.post("/invocations", json=request).status_code,
                "allowed_origin": stranger.options("/v1/models", headers=asking).headers.get(
                    "access-control-allow-origin"
                ),
                "listening": sorted({row.split()[3].rpartition(":")[0] for row in sockets.splitlines()}),
                "usage_statistics": next(each for each in own_environments() if each.startswith("VLLM_NO_USAGE")),
            }
    finally:
        server.terminate()
        server.communicate()
print(json.dumps(seen))
