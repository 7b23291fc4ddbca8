-- Reads a page of a shard's index.
--
-- KEYS    the shard's record
-- ARGV    a cursor, the pattern of the keys to return, and about how many to look at
-- Result  {the next cursor, the keys}; or nil if the index may lack a key, or the login may not page through it

local counters = call('HMGET', KEYS[1], 'sequence', 'indexed')
if ARGV[1] == '0' and counters[1] ~= counters[2] then
  return false
end
local page, keys = redis.pcall('HSCAN', KEYS[1], ARGV[1], 'MATCH', ARGV[2], 'COUNT', ARGV[3]), {}
if page.err then
  return false
end
for index = 1, #page[2], 2 do
  keys[#keys + 1] = page[2][index]
end
return { page[1], keys }
