-- The actions on one node of Redlock. It follows claim.lua, and batch.lua describes the keys and arguments.
--
-- try     VERSION LIMIT DETAILS  takes a free lock, or renews this claim; its sequence. For another's lock
--                                {the end of the holder's id, 0}, or STALE if the record is another too
-- acquire VERSION LIMIT DETAILS  the same
-- fence   VERSION SEQUENCE       renews the claim with the sequence that the nodes agreed on, and keeps later
--                                ones above it; that sequence, ABSENT or STALE. A node that had given the
--                                claim a higher one may have served another holder meanwhile, and says ABSENT
-- restore SEQUENCE LIMIT DETAILS puts back, into a free lock, a claim that a majority holds; 1 or ABSENT
-- amend   DETAILS                replaces the claim's details; 1 or ABSENT
-- renew                          extends the claim; its sequence or ABSENT
-- release                        removes the claim, and sends the key to each watcher; 1 or ABSENT
-- undo                           the same, unless a fence or a renewal has counted on the claim
-- watch                          adds the caller as a watcher, in the field `watch:ADDRESS`;
--                                {0, milliseconds until the lock may expire}, or ABSENT if it is free
--
-- A fence or a renewal sets the field `counted` to the sequence that this node gave the claim.
--
-- A node that may have forgotten claims abstains until their leases have ended: it answers ABSTAINS in place of a try's
-- or a fence's sequence, and tells a watcher to wait. The terms of abstention are "MILLISECONDS STAMP...": how long it
-- lasts from the record's `joined`, and those values of `joined` that a pause of the whole namespace has covered.

local ABSTAINS = -2
local actions = {}

local node = redis.pcall('HMGET', record, 'joined', 'noeviction')
local abstention = 0
if tonumber(node[1]) and not string.find(ARGV[#ARGV] .. ' ', ' ' .. node[1] .. ' ', 1, true) then
  local length = tonumber(string.match(ARGV[#ARGV], '^%d+'))
  abstention = length > 0 and node[1] + length - now or 0
end

local function vote(answer)
  return abstention > 0 and answer > 0 and ABSTAINS or answer
end

-- Earlier releases take a lock for held as long as its key exists. So keys expire, wherever no cache evicts them for it.
local function prolong(key)
  if node[2] == '1' then
    call('PEXPIREAT', key, expiry_text)
  else
    keep(key, expiry_text)
  end
end

-- The lock's state, unless it is free. A claim that has ended is removed.
local function live_state(key)
  local state = call('HGET', key, 'state')
  if state and parse(string.sub(state, 34)) <= now then
    delete_lock(key)
    return false
  end
  return state
end

local function state_of(key, id)
  local state = call('HGET', key, 'state')
  return state and string.sub(state, 1, 32) == id and state
end

local function create(key, id, claim)
  call('HSETNX', key, 'state', id .. ' ' .. claim)
  index_lock(key)
  prolong(key)
end

-- A node whose record lags takes the claim all the same, so that it can stand in for another node later.
function actions.try(key, id, expected, limit, details)
  if not sequence then
    reserve()
  end
  local state = live_state(key)
  if not state then
    create(key, id, new_claim(limit, details))
    return vote(sequence)
  end
  local answer = renew_lone(key, id, state, prolong)
  if answer ~= ABSENT then
    return vote(math.max(answer, tonumber(call('HGET', key, 'counted')) or 0))
  end
  return version == expected and { tonumber(string.sub(state, 21, 32), 16) + 0, 0 } or STALE
end

-- Keeps later sequences above this one, and returns the record's version.
local function stay_above(agreed)
  -- What this batch has set aside may now be too low.
  sequence = nil
  return (raise_counter(tonumber(agreed), 0))
end

function actions.fence(key, id, expected, agreed)
  local state = state_of(key, id)
  if not state then
    return ABSENT
  end
  local current = stay_above(agreed)
  local before, own, after = string.match(state, '^(%x+ %d+ )(%d+)(.*)')
  call('HSETNX', key, 'counted', own)
  local answer = renew_lone(key, id, before .. agreed .. after, prolong)
  if tonumber(call('HGET', key, 'counted')) > tonumber(agreed) then
    answer = ABSENT
  end
  return current == expected and vote(answer) or STALE
end

function actions.restore(key, id, agreed, limit, details)
  if live_state(key) then
    return ABSENT
  end
  stay_above(agreed)
  create(key, id, table.concat({ expiry_text, agreed, limit, address, details }, ' '))
  call('HSET', key, 'counted', agreed)
  return 1
end

function actions.renew(key, id)
  local answer = renew_lone(key, id, call('HGET', key, 'state') or '', prolong)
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
  delete_lock(key)
  return 1
end

-- It may arrive after a later try of the same claim has won.
function actions.undo(key, id)
  return call('HGET', key, 'counted') and ABSENT or actions.release(key, id)
end

function actions.watch(key)
  local state = live_state(key)
  if not state then
    return abstention > 0 and { 0, abstention } or ABSENT
  end
  call('HSET', key, 'watch:' .. address, '')
  return { 0, math.max(parse(string.sub(state, 34)) - now, 0) }
end

actions.acquire = actions.try

return run(actions, { acquire = 3, try = 3, fence = 2, restore = 3, amend = 1 })
