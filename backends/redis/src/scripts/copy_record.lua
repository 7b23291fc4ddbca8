-- Brings one hash tag's copy of the record up to date.
--
-- KEYS    the copy
-- ARGV    the record's version and text
-- Result  the version that the copy has now

local version = tonumber(redis.call('HGET', KEYS[1], 'version')) or 0
if version > tonumber(ARGV[1]) then
  return version
end
redis.call('HSET', KEYS[1], 'version', ARGV[1], 'text', ARGV[2])
return tonumber(ARGV[1])
