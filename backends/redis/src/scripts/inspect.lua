-- Reads the live claims of locks. It writes nothing.
--
-- KEYS    the locks
-- Result  for each lock, its claims as {id, sequence, limit, details, 1 if it has Redlock's field `counted` or
--         else 0}, in no order

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local locks = {}
for index, key in ipairs(KEYS) do
  local fields, claims = redis.call('HGETALL', key), {}
  local counted = redis.call('HGET', key, 'counted') and 1 or 0
  for at = 1, #fields, 2 do
    local text = fields[at] == 'state' and fields[at + 1] or fields[at] .. ' ' .. fields[at + 1]
    local id, ends, sequence, limit, details = string.match(text, '^(%x+) (%d+) (%d+) (%d+) %S+ (.*)')
    if id and tonumber(ends) > now then
      claims[#claims + 1] = { id, sequence, limit, details, counted }
    end
  end
  locks[index] = claims
end
return locks
