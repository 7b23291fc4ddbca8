-- Replaces the namespace's record, if it has the expected version.
--
-- KEYS    the record
-- ARGV    the expected version, or '' for no record; the text; a number that the new version must exceed
-- Result  the new version, or 0

local version = call('HGET', KEYS[1], 'version')
if (version or '') ~= ARGV[1] then
  return 0
end
-- The clock keeps a record that is made anew from repeating a version that a client remembers.
local time = call('TIME')
local new = math.max(counter(KEYS[1], version), tonumber(ARGV[3]), time[1] * 1000000 + time[2]) + 1
call('HSET', KEYS[1], 'version', string.format('%.0f', new), 'text', ARGV[2])
return new
