-- One Redlock node's part in a Paxos round on the namespace's record.
--
-- KEYS    the record
-- ARGV    the ballot; 1 if the record is being made, or 0; in the second phase also the version and text to accept
-- Result  {1 if the node agreed or else 0, the highest ballot promised, and the accepted ballot, version and
--         text, which may be nil}

local ballot, accepts = tonumber(ARGV[1]), ARGV[3]
local promised = counter(KEYS[1], call('HGET', KEYS[1], 'promised'))
-- A node that hears of a record only after it was made has forgotten it, for all we know, and claims with it.
if promised == 0 and ARGV[2] == '0' and not call('HGET', KEYS[1], 'version') then
  local time = call('TIME')
  call('HSET', KEYS[1], 'joined', string.format('%.0f', time[1] * 1000 + math.ceil(time[2] / 1000)))
end
-- A ballot is promised once, so that only one client gets a majority for it.
local agrees = ballot > promised or accepts and ballot == promised
if agrees and accepts then
  call('HSET', KEYS[1], 'promised', ARGV[1], 'ballot', ARGV[1], 'version', ARGV[3], 'text', ARGV[4])
elseif agrees then
  call('HSET', KEYS[1], 'promised', ARGV[1])
end
return { agrees and 1 or 0, math.max(ballot, promised), unpack(call('HMGET', KEYS[1], 'ballot', 'version', 'text')) }
