-- The early exit for releases of claims that are alone in their lock. It follows batch.lua. Whatever is unusual, an
-- error too, is left to queue.lua.

local released = 0
while ARGV[at + 2 * released] == 'release' do
  local state = redis.pcall('HGET', KEYS[released + 1], 'state')
  if type(state) ~= 'string' or string.sub(state, 1, 32) ~= ARGV[at + 2 * released + 1] then
    break
  end
  released = released + 1
end
if released > 0 and type(redis.pcall('DEL', unpack(KEYS, 1, released))) == 'number' then
  if record then
    redis.pcall('HDEL', record, unpack(KEYS, 1, released))
  end
  if released == count then
    return 1
  end
  done, at = released, at + 2 * released
end

