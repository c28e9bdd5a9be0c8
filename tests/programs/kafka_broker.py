"""librdkafka's mock brokers, with a producer and a consumer that obey lines on a socket."""

import socketserver

from confluent_kafka import Consumer, Producer

TOPIC, PARTITIONS = "orders", 4

producer = Producer({"test.mock.num.brokers": 3})
broker, *_ = producer.list_topics(TOPIC, timeout=30).brokers.values()
servers = f"{broker.host}:{broker.port}"
consumer = Consumer(
    {
        "bootstrap.servers": servers,
        "group.id": "billing",
        "auto.offset.reset": "earliest",
        "enable.auto.commit": False,
    }
)
consumer.subscribe([TOPIC])


def produce(count):
    for number in range(count):
        producer.produce(TOPIC, b"order", partition=number % PARTITIONS)
    assert producer.flush(30) == 0


def consume(count):
    for _ in range(count):
        message = consumer.poll(30)
        assert message is not None and message.error() is None
        consumer.commit(message, asynchronous=False)


class Orders(socketserver.StreamRequestHandler):
    def handle(self):
        verb, count = self.rfile.readline().decode().split()
        {"produce": produce, "consume": consume}[verb](int(count))
        self.wfile.write(b"done")


with socketserver.TCPServer(("127.0.0.1", 0), Orders) as server:
    print("ready", servers, f"127.0.0.1:{server.server_address[1]}")
    server.serve_forever()
