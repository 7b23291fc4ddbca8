-- One action on a lock that is stored the way another library stores it.
--
-- KEYS    the lock
-- ARGV    the key's type: `string` for set-nx, `hash` for Redisson; the verb; this claim's owner; the TTL in
--         milliseconds; then for a release the list of fair waiters or '', and pairs of a channel and a message
-- Result  acquire, renew: 1, or 0 if the lock is not this claim's; acquire: -1 for a key of another type
--         release: 0 if the lock is not this claim's, or else each {channel, message} that is left to the caller
--         holder: nil unless the other library holds the lock; then Redisson's name for the holder, or ''. For
--         this verb, the owner is what all of leasehold's owners begin with

local key, is_hash, verb, owner = KEYS[1], ARGV[1] == 'hash', ARGV[2], ARGV[3]

local fits, value = pcall(call, unpack(is_hash and { 'HGET', key, owner } or { 'GET', key }))
if not fits then
  if not string.find(value, 'WRONGTYPE') then
    fail(value)
  end
  return verb == 'acquire' and -1 or verb ~= 'holder' and 0
end

if verb == 'holder' and not is_hash then
  -- The string may be no lock at all, but a session's token, so none of it leaves the server.
  return value and string.sub(value, 1, #owner) ~= owner and ''
elseif verb == 'holder' then
  -- Redisson's fields are "UUID:THREAD", and a lock has few. Any other hash is the application's own.
  for _, field in ipairs(call('HLEN', key) <= 1000 and call('HKEYS', key) or {}) do
    local holder = string.match(field, '^%x+%-%x+%-%x+%-%x+%-%x+:%d+')
    if holder and (field == holder or field == holder .. ':write') then
      return holder
    end
  end
  return false
end

local is_own = is_hash and value or value == owner
if verb == 'acquire' and not is_own then
  if not is_hash then
    return call('SET', key, owner, 'NX', 'PX', ARGV[4]) and 1 or 0
  elseif call('EXISTS', key) == 1 then
    return 0
  end
  -- The expiry is tried first, so that a user who may not set one leaves no key behind for ever. Redisson's
  -- read-write lock looks only at `mode`, and would walk in without it.
  call('PEXPIRE', key, ARGV[4])
  call('HSET', key, owner, 1, 'mode', 'write')
elseif not is_own then
  return 0
end
if verb ~= 'release' then
  return call('PEXPIRE', key, ARGV[4])
end

call('DEL', key)
-- None of this may fail a release that is done. On a cluster Redisson listens by SSUBSCRIBE if it can.
local unpublished = {}
local function announce(channel, message)
  if type(redis.pcall('PUBLISH', channel, message)) == 'table' then
    unpublished[#unpublished + 1] = { channel, message }
  end
  if is_hash then
    redis.pcall('SPUBLISH', channel, message)
  end
end
for index = 6, #ARGV, 2 do
  announce(ARGV[index], ARGV[index + 1])
end
-- The list is no declared key, because a name with braces can put it in another slot.
local first = is_hash and redis.pcall('LINDEX', ARGV[5], 0)
if type(first) == 'string' then
  announce(ARGV[6] .. ':' .. first, ARGV[7])
end
return unpublished
