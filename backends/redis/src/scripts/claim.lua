-- What the actions of queue.lua and redlock.lua share. It follows sequence.lua, and a table `answers` with those
-- of the actions that are done.

local ABSENT, STALE = 0, -1
local wake_ups = 0

-- A claim whose expiry is no later than this has ended. Without the record, the lock may have moved to a node whose
-- clock is ahead, which the caller can find out only once the record has followed. So no claim ends until then.
local horizon = record and now or 0

-- A channel is "NAMESPACE:wake:CLIENT". A key names the namespace up to its first colon, and an address the client up to
-- any dot. A script may not publish where channels are sharded, or the user lacks the right, and that must not leave
-- an action half done.
local function wake(receiver, message)
  if receiver ~= address then
    local channel = string.match(KEYS[1], '^[^:]*') .. ':wake:' .. string.match(receiver, '^[^.]*')
    if type(redis.pcall('PUBLISH', channel, message)) == 'number' then
      return
    end
    message = { channel, message }
  end
  wake_ups = wake_ups + 1
  answers[count + wake_ups] = message
end

-- The record is also the index of the shard's keys, each with a time before which it does not end.
local function index_lock(key)
  call('HSET', record, key, expiry_text)
end

local function delete_lock(key)
  call('DEL', key)
  if record then
    call('HDEL', record, key)
  end
end

-- A claim is "EXPIRY SEQUENCE LIMIT ADDRESS DETAILS".
local function new_claim(limit, details)
  sequence = sequence + 1
  return expiry_text .. ' ' .. digits(sequence) .. ' ' .. limit .. ' ' .. address .. ' ' .. details
end

-- Its expiry as a number; its sequence, limit and address as text. It fails on what is no claim.
local function parse(claim)
  local ends, number, limit, owner = string.match(claim, '^(%d+) (%d+) (%d+) (%S+)')
  return ends + 0, number, limit, owner
end

local function renewed(claim)
  return expiry_text .. string.match(claim, '^%d+(.*)')
end

local function amended(claim, details)
  return string.match(claim, '^%d+ %d+ %d+ %S+ ') .. details
end

-- A lock with a single claim keeps "ID CLAIM" in its field `state`, and nothing else. `prolong` makes the key last as
-- long as the claim, by a write that takes no memory: a full server lets a script write on only after one of those.
local function renew_lone(key, id, state, prolong)
  if string.sub(state, 1, 32) ~= id then
    return ABSENT
  end
  local claim = string.sub(state, 34)
  local ends, number = parse(claim)
  if ends <= horizon then
    return ABSENT
  end
  prolong(key)
  call('HSET', key, 'state', id .. ' ' .. renewed(claim))
  return tonumber(number)
end

local function amend_lone(key, id, state, details)
  if string.sub(state, 1, 32) ~= id then
    return ABSENT
  end
  call('HSET', key, 'state', id .. ' ' .. amended(string.sub(state, 34), details))
  return 1
end

-- An error of Lua's own comes from a lock that holds something else than these scripts write.
local function run(actions, further_arguments)
  for index = done + 1, count do
    local verb, key = ARGV[at], KEYS[index]
    local ok, answer = pcall(actions[verb], key, ARGV[at + 1], ARGV[at + 2], ARGV[at + 3], ARGV[at + 4])
    answers[index] = ok and answer or { err = answer == failure and failure or 'CORRUPT [' .. key .. ']' }
    at = at + 2 + (further_arguments[verb] or 0)
  end
  return answers
end

