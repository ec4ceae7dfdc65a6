"""A client that shares no code with the bridge.

pika_client.py URL (publish | get QUEUE | publish_odd QUEUE MESSAGES | remove QUEUE BODY)
"""

import json
import sys
from datetime import datetime, timezone
from decimal import Decimal

import pika
from pika.adapters.blocking_connection import BlockingChannel


def publish(channel: BlockingChannel) -> None:
    headers = {
        "bool": True,
        "bytes": b"\x00\xff",
        "decimal": Decimal("-1.5"),
        "large": 1 << 40,
        "list": [1, "two"],
        "small": -3,
        "table": {"inner": 1},
        "text": "雪",
        "time": datetime(1970, 1, 2, tzinfo=timezone.utc),
        "void": None,
    }
    properties = pika.BasicProperties(
        headers=headers, priority=4, expiration="600000", message_id="m-1", correlation_id="c-1", reply_to="answers"
    )
    body = json.dumps({"city": "哈尔滨", "degrees": -10})
    channel.confirm_delivery()
    channel.basic_publish("amq.topic", "north.harbin", body, properties, mandatory=True)


def get(channel: BlockingChannel, queue: str) -> None:
    method, properties, body = channel.basic_get(queue, auto_ack=True)
    if properties.content_type == "application/json":
        body = json.loads(body)
    present = {name: value for name, value in vars(properties).items() if value is not None}
    print(json.dumps({"key": method.routing_key, "body": body, **present}, default=list))


def publish_odd(channel: BlockingChannel, queue: str, messages: str) -> None:
    """MESSAGES is a JSON list of pairs: a body, and the name of its properties."""
    tenant = {"tenant": "ann"}
    properties = {
        "none": pika.BasicProperties(),
        "binary_correlation_id": pika.BasicProperties(correlation_id=b"\xff\xfe"),
        "nul_in_id": pika.BasicProperties(message_id="a\0b", headers=tenant),
        "nul_in_header_name": pika.BasicProperties(headers={"a\0b": 1, **tenant}),
        "huge_header": pika.BasicProperties(headers={"huge": "x" * 131_000, **tenant}),
        "cc_audit": pika.BasicProperties(headers={"CC": ["audit"]}),
    }
    channel.confirm_delivery()
    for body, name in json.loads(messages):
        channel.basic_publish("", queue, body, properties[name], mandatory=True)


def remove(channel: BlockingChannel, queue: str, unwanted: str) -> None:
    """Waits for the message with this body, and puts back any other."""
    channel.basic_qos(prefetch_count=1)
    for method, _, body in channel.consume(queue):
        if body == unwanted.encode():
            channel.basic_ack(method.delivery_tag)
            return
        channel.basic_reject(method.delivery_tag)


def main(url: str, command: str, *arguments: str) -> None:
    with pika.BlockingConnection(pika.URLParameters(url)) as connection:
        commands = {"publish": publish, "get": get, "publish_odd": publish_odd, "remove": remove}
        commands[command](connection.channel(), *arguments)


if __name__ == "__main__":
    main(*sys.argv[1:])
