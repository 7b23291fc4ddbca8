"""Holds one redis-py lock as standard input says, and answers each line. Arguments: the port and the key."""

import sys

import redis

server, key = redis.Redis(host="127.0.0.1", port=int(sys.argv[1])), sys.argv[2]
for line in sys.stdin:
    verb, seconds = line.split()
    if verb == "unlock":
        lock.release()
        print(True, flush=True)
    else:
        lock = server.lock(key, timeout=float(seconds))
        print(lock.acquire(blocking=verb == "lock"), flush=True)
