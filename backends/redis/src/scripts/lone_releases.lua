-- The early exit for releases of claims that are alone in their lock. It begins the script of a queue, whose
-- keys, arguments and result batch.lua describes. Whatever is unusual, an error too, is left to queue.lua.

local released = 0
while ARGV[6 + 2 * released] == 'release' do
  local state = redis.pcall('HGET', KEYS[released + 1], 'state')
  if type(state) ~= 'string' or string.sub(state, 1, 32) ~= ARGV[7 + 2 * released] then
    break
  end
  released = released + 1
end
local answers = {}
if released > 0 and type(redis.pcall('DEL', unpack(KEYS, 1, released))) == 'number' then
  local record = KEYS[ARGV[1] + 1]
  if record then
    redis.pcall('HDEL', record, unpack(KEYS, 1, released))
  end
  for index = 1, released do
    answers[index] = 1
  end
  if not ARGV[6 + 2 * released] then
    return answers
  end
end

