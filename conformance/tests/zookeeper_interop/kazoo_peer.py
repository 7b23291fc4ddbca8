"""Takes a server and a path. Does each line of its input, "lock" or "unlock", and then repeats the line."""
import sys

from kazoo.client import KazooClient

client = KazooClient(sys.argv[1], timeout=4)
client.start()
lock = client.Lock(sys.argv[2], "peer-1")
for order in sys.stdin:
    if order == "lock\n":
        lock.acquire()
    else:
        lock.release()
    print(order, end="", flush=True)
