-- Reads locks or marks as they are stored. It writes nothing.
--
-- KEYS    their keys
-- Result  {the server's time in milliseconds, the fields and values of each, or 0 for a key that is no hash}

local time, locks = call('TIME'), {}
for index, key in ipairs(KEYS) do
  local ok, fields = pcall(call, 'HGETALL', key)
  locks[index] = ok and fields or string.find(fields, 'WRONGTYPE') and 0 or fail(fields)
end
return { time[1] * 1000 + math.floor(time[2] / 1000), locks }
