"""Writes records with Confluent's serializers, reads them with its deserializers, and prints what those gave.

Each line is {"n": ..., "key": ..., "value": ...}, in the JSON mapping that Centrifuge should send.
"""

import argparse
import base64
import json
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any
from uuid import UUID

from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition
from confluent_kafka.schema_registry import (
    Schema,
    SchemaReference,
    SchemaRegistryClient,
    header_schema_id_serializer,
    prefix_schema_id_serializer,
    record_subject_name_strategy,
)
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.common.protobuf import protobuf_to_decimal
from confluent_kafka.schema_registry.confluent.type import decimal_pb2
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, message_factory, timestamp_pb2, wrappers_pb2
from google.protobuf.message import Message
from google.type import date_pb2  # type: ignore[import-untyped]
from grpc_tools import protoc  # type: ignore[import-untyped]

Json = dict[str, Any]
PROTO = Path(__file__).parent / "proto"
TEXT = 'Grüße, 世界 🌀 "quoted" \\ \n\t'
BLOB = b"\x00\xff\xfb\xfe?>"
LEAST, MOST = -(2**63), 2**63 - 1
NAMING = {"subject.name.strategy": record_subject_name_strategy}


@dataclass
class Datum:
    """A key or a value, with what writes and reads it."""

    content: Any
    serializer: Callable[[Json], Any]
    deserializer: Any


Records = Iterator[tuple[Datum, Datum]]


def avro_record(name: str, **fields: object) -> Json:
    return {"type": "record", "name": name, "fields": [{"name": key, "type": kind} for key, kind in fields.items()]}


def logical(kind: str, name: str, /, **more: object) -> Json:
    return {"type": kind, "logicalType": name, **more}


def avro_contents() -> Iterator[tuple[Json, Json]]:
    """Schemas, each with a value."""
    address = {"city": TEXT, "zip": None}
    before = avro_record("avro.Customer", id="long", fax="string", address="avro.Address")
    after = avro_record("avro.Customer", id="long", address="avro.Address", email=["null", "string"])
    after["fields"][-1]["default"] = None
    yield before, {"id": 1, "fax": "555", "address": address}
    yield after, {"id": 2, "address": address | {"zip": 8001}, "email": "a@example.com"}

    shapes = avro_record(
        "avro.Shapes",
        nothing="null",
        flag="boolean",
        small="int",
        big="long",
        single="float",
        double="double",
        text="string",
        blob="bytes",
        digest={"type": "fixed", "name": "Digest", "size": 6},
        status={"type": "enum", "name": "Status", "symbols": ["NEW", "PAID", "SENT"]},
        several=["null", "boolean", "long", "string", "Status", {"type": "array", "items": "int"}],
        payment=[avro_record("Card", number="string"), avro_record("Transfer", iban="string", days="int"), "null"],
        lists={"type": "array", "items": {"type": "array", "items": ["null", "long"]}},
        counts={"type": "map", "values": ["null", "double", "Card"]},
    )
    empty: Json = {"nothing": None, "flag": False, "small": 0, "big": 0, "single": 0.0, "double": 0.0, "text": ""}
    empty |= {"blob": b"", "digest": bytes(6), "status": "NEW", "several": None, "payment": None}
    empty |= {"lists": [], "counts": {}}
    yield shapes, empty
    full = empty | {"flag": True, "text": TEXT, "blob": BLOB, "digest": BLOB, "status": "SENT"}
    full |= {"lists": [[LEAST, None, MOST], []], "counts": {"é": 0.1, "": None, "card": {"number": "1"}}}
    least = {"small": -(2**31), "big": LEAST, "single": -1.25, "double": -1.7976931348623157e308}
    most = {"small": 2**31 - 1, "big": MOST, "single": 0.5, "double": 5e-324}
    yield shapes, full | least | {"several": MOST, "payment": {"number": "4111"}}
    yield shapes, full | most | {"several": TEXT, "payment": {"iban": "CH93", "days": 2}}
    yield shapes, empty | {"several": ("avro.Status", "PAID"), "double": 3.141592653589793}
    yield shapes, empty | {"several": [1, -2]}

    tree = avro_record("avro.Tree", label="string", next=["null", "Tree"], children={"type": "array", "items": "Tree"})
    leaf: Json = {"label": "leaf", "next": None, "children": []}
    yield tree, {"label": "root", "next": leaf | {"next": leaf}, "children": [leaf, leaf | {"children": [leaf]}]}

    amounts = avro_record(
        "avro.Amounts",
        whole=logical("bytes", "decimal", precision=38, scale=0),
        fine=logical("bytes", "decimal", precision=38, scale=10),
        fixed_whole=logical("fixed", "decimal", name="Whole", size=16, precision=38, scale=0),
        fixed_fine=logical("fixed", "decimal", name="Fine", size=16, precision=38, scale=10),
        maybe=["null", logical("bytes", "decimal", precision=9, scale=2)],
    )
    for whole, fine, maybe in [
        ("9" * 38, "1234567890123456789012345678.0123456789", Decimal("12.50")),
        ("-" + "9" * 38, "-" + "9" * 28 + "." + "9" * 10, Decimal("-0.05")),
        ("0", "0", None),
        ("-128", "-0.0000000001", Decimal("1.28")),
    ]:
        numbers = {"whole": whole, "fine": fine, "fixed_whole": whole, "fixed_fine": fine}
        yield amounts, {name: Decimal(text) for name, text in numbers.items()} | {"maybe": maybe}

    times = avro_record(
        "avro.Times",
        day=logical("int", "date"),
        time_millis=logical("int", "time-millis"),
        time_micros=logical("long", "time-micros"),
        at_millis=logical("long", "timestamp-millis"),
        at_micros=["null", logical("long", "timestamp-micros")],
        local=logical("long", "local-timestamp-micros"),
        id=logical("string", "uuid"),
    )
    for text in [
        "2026-12-31T12:00:00",
        "2024-02-29T00:00:00.25",
        "1969-12-31T23:59:59.999999",
        "1900-01-01T01:02:03.004",
    ]:
        at = datetime.fromisoformat(text + "Z")
        value: Json = {"day": at.date(), "time_millis": at.time(), "time_micros": at.time()}
        value |= {"at_millis": at, "at_micros": at, "local": at.replace(tzinfo=None)}
        yield times, value | {"id": UUID("123e4567-e89b-42d3-a456-426614174000")}


def avro_records(registry: SchemaRegistryClient) -> Records:
    address = avro_record("avro.Address", city="string", zip=["null", "int"])
    registry.register_schema("avro/address", Schema(json.dumps(address), "AVRO"))
    reference = SchemaReference("avro.Address", "avro/address", 1)

    def datum(definition: Json, content: Json) -> Datum:
        text = json.dumps(definition)
        schema = Schema(text, "AVRO", [reference] if "avro.Address" in text else [])
        reader = AvroDeserializer(registry, conf=NAMING)
        return Datum(content, lambda conf: AvroSerializer(registry, schema, conf=conf), reader)

    key = avro_record("avro.Key", id="long", region="string")
    for number, (schema, value) in enumerate(avro_contents()):
        yield datum(key, {"id": number, "region": "Zürich"}), datum(schema, value)


def compile_proto(file: str) -> dict[str, Any]:
    """The classes of a file's messages. Its well-known imports come from the libraries that define them."""
    known = descriptor_pb2.FileDescriptorSet()
    for module in (decimal_pb2, date_pb2, timestamp_pb2, wrappers_pb2):
        module.DESCRIPTOR.CopyToProto(known.file.add())
    with tempfile.TemporaryDirectory() as folder:
        given, made = Path(folder, "given"), Path(folder, "made")
        given.write_bytes(known.SerializeToString())
        if protoc.main(
            ["protoc", f"-I{PROTO}", f"--descriptor_set_in={given}", "--include_imports", f"-o{made}", file]
        ):
            raise SystemExit(f"could not compile {file}")
        return message_factory.GetMessages(descriptor_pb2.FileDescriptorSet.FromString(made.read_bytes()).file)


def protobuf_contents(order: Any) -> Iterator[Message]:
    def decimal(unscaled: int, scale: int) -> Json:
        return {"value": unscaled.to_bytes(unscaled.bit_length() // 8 + 1, signed=True), "scale": scale}

    address = {"city": TEXT, "lines": ["a", ""]}
    yield compile_proto("v1/customer.proto")["shop.Customer"](id=1, fax="555", address=address)
    yield compile_proto("v2/customer.proto")["shop.Customer"](id=2, email_address="a@example.com")
    yield order()
    # Set, but to zero.
    yield order(account=0, priority=0, coupon="", address={}, placed_at={}, nickname={}, points={}, gift={})
    yield order(
        signed_number=MOST,
        unsigned_number=2**64 - 1,
        zigzag=MOST,
        fixed_number=2**64 - 1,
        small=2**31 - 1,
        ratio=0.1,
        weight=1.25,
        urgent=True,
        note=TEXT,
        blob=BLOB,
        status="STATUS_PAID",
        history=["STATUS_UNKNOWN", "STATUS_SENT"],
        numbers=[LEAST, 0, MOST],
        lines=[{"sku": "A", "quantity": -1, "discount": {"percent": 5}}, {}],
        counts={"é": MOST, "": 0},
        stops={-1: address, 0: {}},
        answers={True: "yes", False: "no"},
        card="4111",
        priority=3,
        coupon="NEW",
        address=address,
        placed_at={"seconds": 1798718400},
        seen_at=[{"seconds": 1798718400, "nanos": 250_000_000}, {"seconds": 1, "nanos": 1}],
        nickname={"value": TEXT},
        points={"value": MOST},
        gift={"value": True},
        rating={"value": 4.5},
        signature={"value": BLOB},
        total=decimal(1250, 2),
        due={"year": 2026, "month": 12, "day": 31},
    )
    yield order(
        signed_number=LEAST,
        zigzag=LEAST,
        small=-(2**31),
        ratio=-1.7976931348623157e308,
        weight=-0.5,
        cash_at=address,
        placed_at={"seconds": -1, "nanos": 999_999_000},
        points={"value": LEAST},
        total=decimal(1 - 10**38, 10),
        due={"year": 1900, "month": 1, "day": 1},
    )
    yield order(total=decimal(-128, 0))
    yield order.Line(sku="B", quantity=2)
    yield order.Line.Discount(percent=10)


def protobuf_records(registry: SchemaRegistryClient) -> Records:
    def datum(content: Message) -> Datum:
        reader = ProtobufDeserializer(type(content), NAMING, registry)
        return Datum(content, lambda conf: ProtobufSerializer(type(content), registry, conf), reader)

    classes = compile_proto("shop/order.proto")
    for number, value in enumerate(protobuf_contents(classes["shop.Order"])):
        yield datum(classes["shop.OrderKey"](id=number, region="Zürich")), datum(value)


def json_records(registry: SchemaRegistryClient) -> Records:
    def schema(title: str, **properties: Json) -> str:
        draft = "http://json-schema.org/draft-07/schema#"
        return json.dumps({"$schema": draft, "title": title, "type": "object", "properties": properties})

    def datum(text: str, content: Json) -> Datum:
        references = [SchemaReference("address.json", "json/address", 1)] if "$ref" in text else []
        reader = JSONDeserializer(None, schema_registry_client=registry, conf=NAMING)
        return Datum(
            content, lambda conf: JSONSerializer(Schema(text, "JSON", references), registry, conf=conf), reader
        )

    integer, string, address = {"type": "integer"}, {"type": "string"}, {"$ref": "address.json"}
    registry.register_schema("json/address", Schema(schema("json.Address", city=string), "JSON"))
    before = schema("json.Customer", id=integer, fax=string, address=address)
    after = schema("json.Customer", id=integer, address=address, email=string)
    numbers = schema("json.Numbers", big=integer, floats={"type": "array", "items": {"type": "number"}})
    values: list[tuple[str, Json]] = [
        (before, {"id": 1, "fax": "555", "address": {"city": TEXT}}),
        (after, {"id": 2, "address": {"city": ""}, "email": "a@example.com"}),
        (numbers, {"big": 123456789012345678901234567890, "floats": [0.1, -2.5, 1e300, 5e-324], "ünnamed": [None, {}]}),
    ]
    key = schema("json.Key", id=integer, region=string)
    for number, (text, value) in enumerate(values):
        yield datum(key, {"id": number, "region": "Zürich"}), datum(text, value)


def fraction(nanoseconds: int) -> str:
    return f".{nanoseconds:09}".rstrip("0").rstrip(".")


def mapped(value: Any) -> Any:
    """A deserialized value in Centrifuge's JSON mapping."""
    match value:
        case Message():
            return mapped_message(value)
        case dict():
            return {key: mapped(item) for key, item in value.items()}
        case list():
            return [mapped(item) for item in value]
        case bytes():
            return base64.b64encode(value).decode()
        case Decimal():
            return f"{value:f}"
        case datetime():
            return f"{value.date()}T{mapped(value.time())}{'Z' if value.tzinfo else ''}"
        case time():
            return f"{value:%H:%M:%S}{fraction(value.microsecond * 1000)}"
        case date() | UUID():
            return str(value)
    return value


def mapped_message(message: Any) -> Any:
    descriptor = message.DESCRIPTOR
    match descriptor.full_name:
        case "google.protobuf.Timestamp":
            at = datetime.fromtimestamp(0, UTC) + timedelta(seconds=message.seconds)
            return f"{at:%Y-%m-%dT%H:%M:%S}{fraction(message.nanos)}Z"
        case "confluent.type.Decimal":
            return mapped(protobuf_to_decimal(message))
        case "google.type.Date":
            return mapped(date(message.year, message.month, message.day))
        case _ if descriptor.file.name == "google/protobuf/wrappers.proto":
            return mapped(message.value)

    def one(field: Any, value: Any) -> Any:
        return field.enum_type.values_by_number[value].name if field.enum_type else mapped(value)

    fields: Json = {}
    for field in descriptor.fields:
        value = getattr(message, field.name)
        if field.message_type and field.message_type.GetOptions().map_entry:
            # json.dumps makes strings of the keys.
            fields[field.name] = {key: one(field.message_type.fields_by_name["value"], value[key]) for key in value}
        elif field.is_repeated:
            fields[field.name] = [one(field, item) for item in value]
        elif not field.has_presence or message.HasField(field.name):
            fields[field.name] = one(field, value)
        # An `optional` field is alone in a oneof that protoc makes up.
        elif not field.containing_oneof or field.containing_oneof.name == f"_{field.name}":
            fields[field.name] = None
    return fields


def write(brokers: str, topic: str, records: list[tuple[Datum, Datum, Json]]) -> list[TopicPartition]:
    """Returns the offset of the first record in each partition that got one."""
    producer = Producer({"bootstrap.servers": brokers, "enable.idempotence": True, "enable.metrics.push": False})
    first: dict[int, int] = {}

    def delivered(error: Any, message: Any) -> None:
        if error:
            raise KafkaException(error)
        first.setdefault(message.partition(), message.offset())

    for n, (key, value, conf) in enumerate(records):
        headers: Any = [("n", str(n).encode())]
        key_bytes = key.serializer(conf)(key.content, SerializationContext(topic, MessageField.KEY, headers))
        value_bytes = value.serializer(conf)(value.content, SerializationContext(topic, MessageField.VALUE, headers))
        producer.produce(topic, value_bytes, key_bytes, headers=headers, on_delivery=delivered)
    if producer.flush(120):
        raise SystemExit("Kafka did not take every record")
    return [TopicPartition(topic, partition, offset) for partition, offset in first.items()]


def read(brokers: str, start: list[TopicPartition], records: list[tuple[Datum, Datum, Json]]) -> Iterator[Json]:
    settings = {"group.id": "serializers", "enable.auto.commit": False, "enable.metrics.push": False}
    consumer = Consumer({"bootstrap.servers": brokers, **settings})
    consumer.assign(start)
    for _ in records:
        message: Any = consumer.poll(120)
        if message is None or message.error():
            raise SystemExit(f"could not read every record back: {message.error() if message else 'timed out'}")
        topic, headers = message.topic(), message.headers()
        n = int(dict(headers)["n"])
        key = records[n][0].deserializer(message.key(), SerializationContext(topic, MessageField.KEY, headers))
        value = records[n][1].deserializer(message.value(), SerializationContext(topic, MessageField.VALUE, headers))
        yield {"n": n, "key": mapped(key), "value": mapped(value)}
    consumer.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("--brokers", "--registry", "--topic"):
        parser.add_argument(name, required=True)
    options = parser.parse_args()
    registry = SchemaRegistryClient({"url": options.registry})
    pairs = [*avro_records(registry), *protobuf_records(registry), *json_records(registry)]
    records = [
        (key, value, NAMING | {"schema.id.serializer": framing})
        for framing in (prefix_schema_id_serializer, header_schema_id_serializer)
        for key, value in pairs
    ]
    start = write(options.brokers, options.topic, records)
    for line in sorted(read(options.brokers, start, records), key=lambda line: line["n"]):
        print(json.dumps(line))


if __name__ == "__main__":
    main()
