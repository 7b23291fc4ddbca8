-- What every script calls Redis with. Redis does not say which command of a script failed, so this does.

local failure

local function fail(text)
  failure = text
  error(text, 0)
end

local function call(command, ...)
  local reply = redis.pcall(command, ...)
  if type(reply) == 'table' and reply.err then
    fail(reply.err .. ' [' .. command .. ' ' .. (... or '') .. ']')
  end
  return reply
end

-- A counter of the record at `key`, which is 0 if it is missing. Lua counts exactly only up to 2^53.
local function counter(key, text)
  local number = tonumber(text or 0)
  return number and number < 2 ^ 53 - 1e6 and number or fail('CORRUPT [' .. key .. ']')
end

