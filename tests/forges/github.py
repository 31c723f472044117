"""As much of GitHub as action.yml uses: a runner of composite actions, and the API of comments."""

import json
import re
import subprocess
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

import yaml
from conftest import ROOT, Project

ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
BOT = "github-actions[bot]"
TOKEN = "token-of-this-job"
ISSUES = "/repos/owner/project/issues"


class Api(HTTPServer):
    """The comments of pull request 7."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.comments: list[dict[str, Any]] = []
        self.refusals: dict[str, int] = {}

    def add(self, login: str, body: str) -> None:
        self.comments.append({"id": len(self.comments), "user": {"login": login}, "body": body})

    def bodies(self) -> list[str]:
        return [comment["body"] for comment in self.comments]

    def answer(self, method: str, target: str, body: str) -> tuple[int, object]:
        url = urlsplit(target)
        if method in self.refusals:
            return self.refusals[method], {"message": "Refused"}
        if (method, url.path) == ("GET", f"{ISSUES}/7/comments"):
            query = {key: int(values[0]) for key, values in parse_qs(url.query).items()}
            size = min(query.get("per_page", 30), 100)
            return 200, self.comments[(query.get("page", 1) - 1) * size :][:size]
        if (method, url.path) == ("POST", f"{ISSUES}/7/comments"):
            self.add(BOT, json.loads(body)["body"])
            return 201, self.comments[-1]
        for comment in self.comments:
            if (method, url.path) == ("PATCH", f"{ISSUES}/comments/{comment['id']}"):
                comment["body"] = json.loads(body)["body"]
                return 200, comment
        return 404, {"message": "Not Found"}


class Handler(BaseHTTPRequestHandler):
    server: Api

    def do_GET(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        answer: object = {"message": "Bad credentials"}
        status = 401
        if self.headers["Authorization"] == f"Bearer {TOKEN}":
            status, answer = self.server.answer(self.command, self.path, body)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    do_POST = do_PATCH = do_GET


@dataclass
class Job:
    code: int = 0
    log: str = ""
    summary: str = ""
    outputs: dict[str, str] = field(default_factory=dict)
    artifacts: dict[str, Path] = field(default_factory=dict)

    def commands(self) -> list[str]:
        """The lines of the log that a runner would obey."""
        pattern = r"^::stop-commands::(\w+)$.*?^::\1::$"
        live = re.sub(pattern, "", self.log, flags=re.MULTILINE | re.DOTALL)
        return [it for it in live.splitlines() if it.lstrip().startswith("::") or "##[" in it]


class Runner:
    def __init__(self, project: Project, api: Api) -> None:
        self.project = project
        self.api = api
        self.caches: dict[str, Path] = {}
        self.runs = 0
        self.context: dict[str, str] = {}

    def fill(self, text: object) -> str:
        def value(found: re.Match[str]) -> str:
            name = found[1]
            return self.context.get(name, "") if name.startswith("steps.") else self.context[name]

        return re.sub(r"\$\{\{ (\S+) \}\}", value, str(text))

    def holds(self, condition: str) -> bool:
        terms = [term.split(" != ") for term in condition.split(" && ") if term]
        return all(self.context.get(name, "") != text.strip("'") for name, text in terms)

    def environment(self, event: str, payload: object, ref: str) -> dict[str, str]:
        temp = self.project.home / "temp"
        (temp / "event").write_text(json.dumps(payload))
        (temp / "summary").write_text("")
        return self.project.env | {
            "GITHUB_ACTION_PATH": str(ROOT),
            "GITHUB_API_URL": f"http://127.0.0.1:{self.api.server_port}",
            "GITHUB_EVENT_NAME": event,
            "GITHUB_EVENT_PATH": str(temp / "event"),
            "GITHUB_OUTPUT": str(temp / "output"),
            "GITHUB_REF": ref,
            "GITHUB_REPOSITORY": "owner/project",
            "GITHUB_RUN_ID": str(self.runs),
            "GITHUB_SERVER_URL": "https://github.example",
            "GITHUB_SHA": self.project.git("rev-parse", "HEAD"),
            "GITHUB_STEP_SUMMARY": str(temp / "summary"),
            "RUNNER_ARCH": "X64",
            "RUNNER_OS": "Linux",
            "RUNNER_TEMP": str(temp),
        }

    def run(self, event: str, payload: object, inputs: dict[str, str], ref: str) -> Job:
        assert inputs.keys() <= ACTION["inputs"].keys()
        self.runs += 1
        self.context = {
            "github.job": "benchmarks",
            "github.run_id": str(self.runs),
            "github.run_attempt": "1",
            "github.token": TOKEN,
            "strategy.job-index": "0",
        }
        for name, about in ACTION["inputs"].items():
            self.context[f"inputs.{name}"] = inputs.get(name, self.fill(about.get("default", "")))
        env = self.environment(event, payload, ref)
        job = Job()
        for step in ACTION["runs"]["steps"]:
            if job.code == 0 and self.holds(step.get("if", "")):
                outputs = self.use(step, job) if "uses" in step else self.shell(step, env, job)
                for name, value in outputs.items():
                    self.context[f"steps.{step['id']}.outputs.{name}"] = value
        job.summary = Path(env["GITHUB_STEP_SUMMARY"]).read_text()
        job.outputs = {name: self.fill(it["value"]) for name, it in ACTION["outputs"].items()}
        return job

    def shell(self, step: dict[str, Any], env: dict[str, str], job: Job) -> dict[str, str]:
        output = Path(env["GITHUB_OUTPUT"])
        output.write_text("")
        done = subprocess.run(
            [step["shell"], "-eo", "pipefail", "-c", self.fill(step["run"])],
            cwd=self.project.checkout / self.fill(step.get("working-directory", ".")),
            env=env | {name: self.fill(value) for name, value in step["env"].items()},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )
        job.code = done.returncode
        job.log += done.stdout
        return dict(line.split("=", 1) for line in output.read_text().splitlines())

    def use(self, step: dict[str, Any], job: Job) -> dict[str, str]:
        given = {name: self.fill(value) for name, value in step["with"].items()}
        path, action = Path(given["path"]), step["uses"].split("@")[0]
        if action == "actions/upload-artifact":
            assert not re.search(r'[":<>|*?\r\n\\/]', given["name"])
            job.artifacts[given["name"]] = path
            return {"artifact-url": f"https://github.example/artifacts/{self.runs}"}
        key = given["key"]
        assert "," not in key
        if action == "actions/cache/save":
            assert key not in self.caches
            self.caches[key] = self.project.home / f"cache-{len(self.caches)}.tar"
            subprocess.run(["tar", "--posix", "-cPf", self.caches[key], path], check=True)
            return {}
        assert action == "actions/cache/restore"
        found = [it for it in self.caches if it.startswith(given.get("restore-keys", key))]
        if found:
            subprocess.run(["tar", "-xPf", self.caches[found[-1]]], check=True)
        return {"cache-hit": str(key in found).lower()} if "id" in step else {}
