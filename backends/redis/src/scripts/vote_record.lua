-- One Redlock node's part in a Paxos round on the namespace's record.
--
-- KEYS    the record
-- ARGV    the ballot; 1 if the record is being made, or 0; in the second phase also the version and text to accept
-- Result  {1 if the node agreed or else 0, the highest ballot promised, and the accepted ballot, version and
--         text, which may be nil}

local ballot, accepts = tonumber(ARGV[1]), ARGV[3]
local promised = counter(KEYS[1], call('HGET', KEYS[1], 'promised'))
-- A ballot is promised once, so that only one client gets a majority for it.
local agrees = ballot > promised or accepts and ballot == promised
-- A record's first version is the ballot of the round that made it, and the nodes that saw that round are its founders.
-- One that gets any other version has forgotten the record, for all we know, and claims with it. That happens even in
-- a round that was to make one, if it finds the old record on a node that was slow to answer before.
if not call('HGET', KEYS[1], 'version') then
  local founding = call('HGET', KEYS[1], 'founding') or ' '
  if not accepts and ARGV[2] == '1' then
    call('HSET', KEYS[1], 'founding', founding .. ARGV[1] .. ' ')
  elseif accepts and agrees then
    if not string.find(founding, ' ' .. ARGV[3] .. ' ', 1, true) then
      local time = call('TIME')
      call('HSET', KEYS[1], 'joined', string.format('%.0f', time[1] * 1000 + math.ceil(time[2] / 1000)))
    end
    call('HDEL', KEYS[1], 'founding')
  end
end
if agrees and accepts then
  call('HSET', KEYS[1], 'promised', ARGV[1], 'ballot', ARGV[1], 'version', ARGV[3], 'text', ARGV[4])
elseif agrees then
  call('HSET', KEYS[1], 'promised', ARGV[1])
end
return { agrees and 1 or 0, math.max(ballot, promised), unpack(call('HMGET', KEYS[1], 'ballot', 'version', 'text')) }
