-- The time of a batch, and its sequences. It follows batch.lua and call.lua.

-- Lua would round a large number to 14 digits. '%.0f' is slow, and '%d' has only 32 bits on some servers.
local function digits(number)
  if number < 1e9 then
    return tostring(number)
  end
  local low = number % 1e9
  return string.format('%d%09d', (number - low) / 1e9, low)
end

local time = call('TIME')
local microseconds = time[1] * 1e6 + time[2]
local now = math.floor(microseconds / 1000)
-- Rounded up, so that a lease is never shorter than its TTL.
local expiry = now + ARGV[1] + 1
local expiry_text = digits(expiry)

local version, sequence

-- Raises the record's counter to `step` above both itself and `floor`. Returns the record's version, and the greater
-- of those two. Earlier releases raise the counter and keep no index, so `indexed` follows it only until one has.
local function raise_counter(floor, step)
  local fields = call('HMGET', record, 'version', 'sequence', 'indexed')
  local last = math.max(counter(record, fields[2]), floor)
  local raised = digits(last + step)
  call('HSET', record, 'sequence', raised, 'indexed', fields[2] == fields[3] and raised or '')
  return fields[1], last
end

-- Reads the record's version, and sets aside a sequence for each action. The clock keeps sequences rising when
-- the record was lost. This is also the write that WAIT counts for a repeated acquire.
local function reserve()
  version, sequence = raise_counter(microseconds, count)
end

