-- Brings one hash tag's copy of the record up to date.
--
-- KEYS    the copy
-- ARGV    the record's version and text
-- Result  the version that the copy has now

local version = counter(KEYS[1], call('HGET', KEYS[1], 'version'))
if version > tonumber(ARGV[1]) then
  return version
end
call('HSET', KEYS[1], 'version', ARGV[1], 'text', ARGV[2])
return tonumber(ARGV[1])
