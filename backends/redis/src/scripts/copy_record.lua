-- Brings one hash tag's copy of the record up to date.
--
-- KEYS    the copy
-- ARGV    the record's version and text; 1 if a copy that is missing is to be made, or 0
-- Result  the version that the copy has now, or 0 if it is missing

local version = counter(KEYS[1], call('HGET', KEYS[1], 'version'))
if version > tonumber(ARGV[1]) or version == 0 and ARGV[3] == '0' then
  return version
end
-- A full server lets a script write on only after a write that takes no memory.
call('HDEL', KEYS[1], '')
call('HSET', KEYS[1], 'version', ARGV[1], 'text', ARGV[2])
return tonumber(ARGV[1])
