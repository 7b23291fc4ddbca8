-- What the actions of queue.lua and redlock.lua share. It follows batch.lua.

local ABSENT, STALE = 0, -1
local wake_ups = 0

-- An address names a client, up to any dot. A message for the caller travels in the result, unless the action is
-- alone: that reply may be left to a task of the application, which can block.
local function wake(receiver, message)
  if receiver == address and count > 1 then
    wake_ups = wake_ups + 1
    answers[count + wake_ups] = message
  else
    -- A user who may not publish must not leave an action half done. The receiver's renewal finds the change.
    redis.pcall('PUBLISH', ARGV[3] .. string.match(receiver, '^[^.]*'), message)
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

-- A lock with a single claim keeps "ID CLAIM" in its field `state`, and nothing else.
local function renew_lone(key, id, state)
  if string.sub(state, 1, 32) ~= id then
    return ABSENT
  end
  local claim = string.sub(state, 34)
  local ends, number = parse(claim)
  if ends <= now then
    return ABSENT
  end
  -- A full server lets a script write on once it has made a write that takes no memory.
  call('PEXPIREAT', key, expiry_text)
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

