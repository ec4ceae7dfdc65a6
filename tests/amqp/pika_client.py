"""The other end of the tests in interop.rs:  pika_client.py URL (publish | get QUEUE)"""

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


def main(url: str, command: str, *arguments: str) -> None:
    with pika.BlockingConnection(pika.URLParameters(url)) as connection:
        {"publish": publish, "get": get}[command](connection.channel(), *arguments)


if __name__ == "__main__":
    main(*sys.argv[1:])
