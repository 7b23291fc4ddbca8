-- One Redlock node's part in a Paxos round on the namespace's record.
--
-- KEYS    the record
-- ARGV    the ballot; in the second phase also the version and text to accept
-- Result  {1 if the node agreed or else 0, the highest ballot promised, and the accepted ballot, version and
--         text, which may be nil}

local ballot, accepts = tonumber(ARGV[1]), ARGV[2]
local promised = counter(KEYS[1], call('HGET', KEYS[1], 'promised'))
-- A ballot is promised once, so that only one client gets a majority for it.
local agrees = ballot > promised or accepts and ballot == promised
if agrees and accepts then
  call('HSET', KEYS[1], 'promised', ARGV[1], 'ballot', ARGV[1], 'version', ARGV[2], 'text', ARGV[3])
elseif agrees then
  call('HSET', KEYS[1], 'promised', ARGV[1])
end
return { agrees and 1 or 0, math.max(ballot, promised), unpack(call('HMGET', KEYS[1], 'ballot', 'version', 'text')) }
