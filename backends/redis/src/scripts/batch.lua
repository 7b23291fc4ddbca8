-- Runs a batch of actions, each on one claim. queue.lua or redlock.lua follows this text and supplies the actions.
--
-- KEYS    the lock of each action; then the namespace's record, if an action needs it
-- ARGV    the number of actions, the TTL in milliseconds, the prefix of wake-up channels, the caller's address;
--         then for each action its verb, its claim's id, and its further arguments
-- Result  the answer of each action, which may be an error; then the wake-ups meant for the caller

local call = redis.call
local count, address = tonumber(ARGV[1]), ARGV[4]
local ABSENT, STALE = 0, -1

-- Lua would round a large number to 14 digits. '%.0f' is slow, and '%d' has only 32 bits on some servers.
local function digits(number)
  if number < 1e9 then
    return tostring(number)
  end
  local low = number % 1e9
  return string.format('%d%09d', (number - low) / 1e9, low)
end

local time = call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
-- Rounded up, so that a lease is never shorter than its TTL.
local expiry = now + ARGV[2] + 1
local expiry_text = digits(expiry)

local answers, wake_ups = {}, 0
local version, sequence

-- Reads the record's version, and sets aside a sequence for each action. The clock keeps sequences rising when
-- the record was lost. This is also the write that WAIT counts for a repeated acquire.
local function reserve()
  local record = call('HMGET', KEYS[count + 1], 'version', 'sequence')
  local last = math.max(tonumber(record[2]) or 0, time[1] * 1000000 + time[2])
  call('HSET', KEYS[count + 1], 'sequence', digits(last + count))
  version, sequence = record[1], last
end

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

local function parse(claim)
  local ends, number, limit, owner = string.match(claim, '^(%d+) (%d+) (%d+) (%S+)')
  return tonumber(ends), tonumber(number), limit, owner
end

local function renewed(claim)
  return expiry_text .. string.match(claim, '^%d+(.*)')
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
  return number
end

local function run(actions, further_arguments)
  local at = 5
  for index = 1, count do
    local verb = ARGV[at]
    local ok, answer = pcall(actions[verb], KEYS[index], ARGV[at + 1], ARGV[at + 2], ARGV[at + 3], ARGV[at + 4])
    if not ok and type(answer) ~= 'table' then
      answer = { err = answer }
    end
    answers[index] = answer
    at = at + 2 + (further_arguments[verb] or 0)
  end
  return answers
end
