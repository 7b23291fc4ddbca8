-- Tells a node of Redlock who it is. If it has restarted since it was last told, it may have forgotten claims, and
-- `joined` becomes the time of that start.
--
-- KEYS    the record
-- ARGV    the node's run id, or '' if that is unknown; its uptime in milliseconds; 1 if it syncs every write, or 0;
--         1 if it evicts no key, or 0
-- Result  nil if there is no record; else {`joined` or 0, how many milliseconds ago that was}

local record, run, is_synced, never_evicts = KEYS[1], ARGV[1], ARGV[3], ARGV[4]
local known = call('HMGET', record, 'version', 'joined', 'run', 'synced', 'noeviction')
if not known[1] then
  return false
end
local time = call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local joined = counter(record, known[2])

if run ~= '' and (run ~= known[3] or never_evicts ~= known[5]) then
  if run ~= known[3] and known[3] and not (known[4] == '1' and is_synced == '1') then
    joined = math.max(joined, now - ARGV[2])
  end
  -- A full server lets a script write on only after a write that takes no memory.
  call('HDEL', record, '')
  call('HSET', record, 'run', run, 'joined', string.format('%.0f', joined))
  call('HSET', record, 'synced', is_synced, 'noeviction', never_evicts)
end
return { joined, math.max(now - joined, 0) }
