-- The actions on one node of Redlock. It follows claim.lua, and batch.lua describes the keys and arguments.
--
-- try     VERSION LIMIT DETAILS  takes a free lock, or renews this claim; its sequence. For another's lock
--                                {the end of the holder's id, 0}, or STALE if the record is another too
-- acquire VERSION LIMIT DETAILS  the same
-- fence   VERSION SEQUENCE       renews the claim with the sequence that the nodes agreed on, and keeps later
--                                ones above it; that sequence, ABSENT or STALE. A node that had given the
--                                claim a higher one may have served another holder meanwhile, and says ABSENT
-- amend   DETAILS                replaces the claim's details; 1 or ABSENT
-- renew                          extends the claim; its sequence or ABSENT
-- release                        removes the claim, and sends the key to each watcher; 1 or ABSENT
-- undo                           the same, unless a fence or a renewal has counted on the claim
-- watch                          adds the caller as a watcher, in the field `watch:ADDRESS`;
--                                {0, milliseconds until the lock may expire}, or ABSENT if it is free
--
-- A fence or a renewal sets the field `counted` to the sequence that this node gave the claim.

local actions = {}

local function state_of(key, id)
  local state = call('HGET', key, 'state')
  return state and string.sub(state, 1, 32) == id and state
end

-- A node whose record lags takes the claim all the same, so that it can stand in for another node later.
function actions.try(key, id, expected, limit, details)
  if not sequence then
    reserve()
  end
  if call('HSETNX', key, 'state', id .. ' ' .. new_claim(limit, details)) == 1 then
    call('PEXPIREAT', key, expiry_text)
    return sequence
  end
  local state = call('HGET', key, 'state')
  local answer = renew_lone(key, id, state)
  if answer ~= ABSENT then
    return math.max(answer, tonumber(call('HGET', key, 'counted')) or 0)
  end
  parse(string.sub(state, 34))
  return version == expected and { tonumber(string.sub(state, 21, 32), 16) + 0, 0 } or STALE
end

function actions.fence(key, id, expected, agreed)
  local state = state_of(key, id)
  if not state then
    return ABSENT
  end
  local record = call('HMGET', KEYS[count + 1], 'version', 'sequence')
  call('HSET', KEYS[count + 1], 'sequence', digits(math.max(tonumber(agreed), counter(KEYS[count + 1], record[2]))))
  -- What this batch has set aside may now be too low.
  sequence = nil
  local before, own, after = string.match(state, '^(%x+ %d+ )(%d+)(.*)')
  call('HSETNX', key, 'counted', own)
  local answer = renew_lone(key, id, before .. agreed .. after)
  if tonumber(call('HGET', key, 'counted')) > tonumber(agreed) then
    answer = ABSENT
  end
  return record[1] == expected and answer or STALE
end

function actions.renew(key, id)
  local answer = renew_lone(key, id, call('HGET', key, 'state') or '')
  if answer ~= ABSENT then
    call('HSETNX', key, 'counted', digits(answer))
  end
  return answer
end

function actions.amend(key, id, details)
  return amend_lone(key, id, call('HGET', key, 'state') or '', details)
end

function actions.release(key, id)
  if not state_of(key, id) then
    return ABSENT
  end
  for _, field in ipairs(call('HGETALL', key)) do
    if string.sub(field, 1, 6) == 'watch:' then
      wake(string.sub(field, 7), key)
    end
  end
  return call('DEL', key)
end

-- It may arrive after a later try of the same claim has won.
function actions.undo(key, id)
  return call('HGET', key, 'counted') and ABSENT or actions.release(key, id)
end

function actions.watch(key)
  local state = call('HGET', key, 'state')
  if not state then
    return ABSENT
  end
  call('HSET', key, 'watch:' .. address, '')
  return { 0, math.max(parse(string.sub(state, 34)) - now, 0) }
end

actions.acquire = actions.try

return run(actions, { acquire = 3, try = 3, fence = 2, amend = 1 })
