"""The worker of `compare workloads`, with pika's defaults.

It takes a message, publishes it again, awaits the confirm and acknowledges. It prints a line once it
is warm, and then how many messages it moved in the time given.
"""

import sys
import time

import pika

url, queue, warm_up, seconds = sys.argv[1:]
channel = pika.BlockingConnection(pika.URLParameters(url)).channel()
channel.confirm_delivery()
deliveries = channel.consume(queue)


def work_for(duration: float) -> int:
    count, end = 0, time.monotonic() + duration
    while time.monotonic() < end:
        method, properties, body = next(deliveries)
        assert method.delivery_tag is not None
        channel.basic_publish("", queue, body, properties)
        channel.basic_ack(method.delivery_tag)
        count += 1
    return count


print(work_for(float(warm_up)), flush=True)
print(work_for(float(seconds)), flush=True)
