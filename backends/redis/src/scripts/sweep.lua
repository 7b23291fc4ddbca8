-- Deletes those locks and marks that have ended, and brings their entries in the index up to date.
--
-- KEYS    the record of their shard, and then their keys
-- Result  nil

local time = call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

-- When a mark ends, or the last claim of a lock. It is nil for a key that no client wrote, which is left alone.
local function ending(key)
  local fields = redis.pcall('HMGET', key, 'state', 'ends')
  if fields.err then
    return nil
  elseif fields[1] then
    return string.match(fields[1], '^%x+ (%d+) ') or string.match(fields[1], '^{.*"ends":(%d+)[,}]')
  end
  return string.match(fields[2] or '', '^%d+$')
end

for index = 2, #KEYS do
  local key = KEYS[index]
  local ends = ending(key)
  if not ends then
    call('HDEL', KEYS[1], key)
  elseif tonumber(ends) <= now then
    call('DEL', key)
    call('HDEL', KEYS[1], key)
  else
    -- A full server refuses this, and the key is then looked at again.
    redis.pcall('HSET', KEYS[1], key, ends)
  end
end
