-- Begins a script that runs a batch of actions, each on one claim. They are described in queue.lua and redlock.lua.
--
-- KEYS    the lock of each action; then the shard's record, which a single action lacks while its cluster slot moves
-- ARGV    the TTL in milliseconds and the caller's address; then for each action its verb, its claim's id, and its
--         further arguments; then on Redlock the terms of abstention
-- Result  the answer of each action, which may be an error; then the wake-ups that are left to the caller: a message
--         that is meant for it, or {channel, message} to publish. A batch that takes an early exit returns only the
--         answer of its last action: its releases have all found their claims, and its acquires have consecutive sequences

local count, address = #KEYS > 1 and #KEYS - 1 or 1, ARGV[2]
local record = KEYS[count + 1]
-- How many actions are done, and where the arguments of the next begin.
local done, at = 0, 3

