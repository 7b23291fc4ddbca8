-- Finds keys that may have ended, in the next page of a shard's index. All clients share one cursor, so that short
-- runs get through a long index too.
--
-- KEYS    the shard's record
-- ARGV    about how many keys to look at; a cursor, or '' for the shared one
-- Result  {the next cursor, the keys}

local record, limit = KEYS[1], tonumber(ARGV[1])
local shared = call('HGET', record, 'swept') or '0'
local page = redis.pcall('HSCAN', record, ARGV[2] == '' and shared or ARGV[2], 'COUNT', limit)
if page.err then
  page = { '0', call('HGETALL', record) }
end
if ARGV[2] == '' and page[1] ~= shared then
  redis.pcall('HSET', record, 'swept', page[1])
end

local time = call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local fields, keys = page[2], {}
for index = 1, #fields, 2 do
  -- The record's own fields have no colon.
  if string.find(fields[index], ':', 1, true) and (tonumber(fields[index + 1]) or 0) <= now then
    keys[#keys + 1] = fields[index]
  end
end
return { page[1], keys }
