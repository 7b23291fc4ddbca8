-- Replaces the namespace's record, if it has the expected version.
--
-- KEYS    the record
-- ARGV    the expected version, or '' for no record; the text; a number that the new version must exceed; 1 if a part
--         of the record was found missing, which sets `lost` to the new version, or 0
-- Result  {the new version or 0, 1 if every shard has had a copy or else 0}

local version, copied = unpack(call('HMGET', KEYS[1], 'version', 'copied'))
if (version or '') ~= ARGV[1] then
  return { 0, 0 }
end
-- The clock keeps a record that is made anew from repeating a version that a client remembers.
local time = call('TIME')
local new = math.max(counter(KEYS[1], version), tonumber(ARGV[3]), time[1] * 1000000 + time[2]) + 1
local new_text = string.format('%.0f', new)
-- A full server lets a script write on only after a write that takes no memory, and a pause must be recorded even then.
call('HDEL', KEYS[1], version and '' or 'copied')
call('HSET', KEYS[1], 'version', new_text, 'text', ARGV[2])
if ARGV[4] == '1' then
  call('HSET', KEYS[1], 'lost', new_text)
end
return { new, version and copied and 1 or 0 }
