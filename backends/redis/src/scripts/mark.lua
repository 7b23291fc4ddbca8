-- Sets the mark of a name, if its lock still has the claim.
--
-- KEYS    the lock, the mark, and the record of their shard
-- ARGV    the claim's id, the mark's details, and how many milliseconds it lasts
-- Result  1 if it was set, or 0

local time = call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local state, claim = unpack(call('HMGET', KEYS[1], 'state', ARGV[1]))
if state and string.sub(state, 1, 32) == ARGV[1] then
  claim = string.sub(state, 34)
end
if (tonumber(string.match(claim or '', '^%d+') or 0)) <= now then
  return 0
end
local ends = string.format('%.0f', now + ARGV[3])
-- Only a namespace with the field `marked` is searched for marks when it is erased. The other field is the index's.
call('HSET', KEYS[3], 'marked', 1, KEYS[2], ends)
call('HSET', KEYS[2], 'ends', ends, 'details', ARGV[2])
keep(KEYS[2], ends)
return 1
