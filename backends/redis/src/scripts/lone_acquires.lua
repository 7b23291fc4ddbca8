-- The early exit for acquires of free locks. It follows sequence.lua. Whatever is unusual, an error too, is left to
-- queue.lua.

local releases, entries = done, {}
while (ARGV[at] == 'acquire' or ARGV[at] == 'try') and (sequence or pcall(reserve)) and version == ARGV[at + 2] do
  local key = KEYS[done + 1]
  local state = ARGV[at + 1] .. ' ' .. expiry_text .. ' ' .. digits(sequence + 1) .. ' ' .. ARGV[at + 3] .. ' '
    .. address .. ' ' .. ARGV[at + 4]
  if redis.pcall('HSETNX', key, 'state', state) ~= 1 then
    break
  end
  entries[#entries + 1] = key
  entries[#entries + 1] = expiry_text
  sequence, done, at = sequence + 1, done + 1, at + 5
end
if entries[1] then
  call('HSET', record, unpack(entries))
end
if done == count then
  return sequence
end

local answers = {}
for index = 1, done do
  answers[index] = index <= releases and 1 or sequence - (done - index)
end

