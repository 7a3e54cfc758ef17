"""A stand-in for Confluent Schema Registry: the part of its REST API that serializers and deserializers use.

It keeps each schema as it was registered. It neither parses one, nor converts its format, nor checks compatibility.
"""

import argparse
import base64
import json
import sys
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import unquote, urlsplit

Json = dict[str, Any]


class Refusal(Exception):
    """The first three digits of the code are the HTTP status."""

    def __init__(self, code: int, message: str) -> None:
        self.status = int(str(code)[:3])
        self.body = {"error_code": code, "message": message}


def schema_in(body: bytes) -> Json:
    """What tells one schema from another, with the defaults left out as in the real one's answers."""
    try:
        request = json.loads(body)
        schema = {"schema": request["schema"]}
    except (ValueError, KeyError, TypeError):
        raise Refusal(42201, "Invalid schema") from None
    if request.get("schemaType") not in (None, "AVRO"):
        schema["schemaType"] = request["schemaType"]
    if request.get("references"):
        schema["references"] = request["references"]
    return schema


def guid_of(schema: Json) -> str:
    return str(uuid.uuid3(uuid.NAMESPACE_OID, json.dumps(schema, sort_keys=True)))


class Registry:
    def __init__(self, authorization: str | None) -> None:
        self.authorization = authorization
        self.down = False
        self.schemas: dict[str, Json] = {}
        self.subjects: dict[str, list[Json]] = {}

    def answer(self, method: str, path: list[str], authorization: str | None, body: bytes) -> object:
        match method, *path:
            case "POST", "test", "down" | "up" as state:
                self.down = state == "down"
                return {}
            case _ if self.down:
                raise Refusal(503, "Service Unavailable")
            case _ if self.authorization not in (None, authorization):
                raise Refusal(401, "Unauthorized")
            case "GET", "schemas", "types":
                return ["JSON", "PROTOBUF", "AVRO"]
            case "GET", "schemas", "ids" | "guids" as kind, wanted:
                for schema in self.schemas.values():
                    if str(schema[kind.removesuffix("s")]) == wanted:
                        return schema
                raise Refusal(40403, f"Schema {wanted} not found")
            case "GET", "subjects":
                return sorted(self.subjects)
            case "GET", "subjects", subject, "versions":
                return [entry["version"] for entry in self.versions(subject)]
            case "GET", "subjects", subject, "versions", version:
                return self.version(subject, version)
            case "POST", "subjects", subject, "versions":
                return self.register(subject, schema_in(body))
            case "POST", "subjects", subject:
                return self.look_up(subject, schema_in(body))
        raise Refusal(404, "HTTP 404 Not Found")

    def versions(self, subject: str) -> list[Json]:
        if subject not in self.subjects:
            raise Refusal(40401, f"Subject '{subject}' not found.")
        return self.subjects[subject]

    def version(self, subject: str, version: str) -> Json:
        if version in ("latest", "-1"):
            return self.versions(subject)[-1]
        if not version.isdecimal() or int(version) == 0:
            raise Refusal(42202, f"The specified version '{version}' is not a valid version id.")
        if int(version) > len(self.versions(subject)):
            raise Refusal(40402, f"Version {version} not found.")
        return self.versions(subject)[int(version) - 1]

    def look_up(self, subject: str, schema: Json) -> Json:
        for entry in self.versions(subject):
            if entry["guid"] == guid_of(schema):
                return entry
        raise Refusal(40403, "Schema not found")

    def register(self, subject: str, schema: Json) -> Json:
        """A schema has the same id under every subject."""
        for reference in schema.get("references", []):
            try:
                self.version(reference["subject"], str(reference["version"]))
            except (Refusal, KeyError):
                raise Refusal(42201, f"Invalid schema: no schema for the reference {reference}") from None
        guid = guid_of(schema)
        stored = self.schemas.setdefault(guid, {"id": len(self.schemas) + 1, "guid": guid, **schema})
        versions = self.subjects.setdefault(subject, [])
        if all(entry["guid"] != guid for entry in versions):
            versions.append({"subject": subject, "version": len(versions) + 1, **stored})
        return self.look_up(subject, schema)


class Server(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, registry: Registry) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.registry = registry
        self.lock = threading.Lock()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Server

    def do_GET(self) -> None:
        path = [unquote(part) for part in urlsplit(self.path).path.strip("/").split("/")]
        request = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        try:
            with self.server.lock:
                status, answer = (
                    200,
                    self.server.registry.answer(self.command, path, self.headers["Authorization"], request),
                )
        except Refusal as refusal:
            status, answer = refusal.status, refusal.body
        body = json.dumps(answer).encode()
        self.send_response(status)
        if status == 401:
            self.send_header("WWW-Authenticate", 'Basic realm="SchemaRegistry"')
        self.send_header("Content-Type", "application/vnd.schemaregistry.v1+json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        pass


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--user")
    parser.add_argument("--password", default="")
    options = parser.parse_args()
    login = base64.b64encode(f"{options.user}:{options.password}".encode()).decode()
    server = Server(Registry(f"Basic {login}" if options.user else None))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(json.dumps({"url": f"http://127.0.0.1:{server.server_port}"}), flush=True)
    sys.stdin.buffer.read()


if __name__ == "__main__":
    main()
