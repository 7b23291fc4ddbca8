-- The actions on a queue of claims. It follows claim.lua, and batch.lua describes the keys and arguments.
--
-- acquire VERSION LIMIT DETAILS  places the claim, or renews it if it is there; STALE for another record
-- try     VERSION LIMIT DETAILS  the same, but ABSENT where the claim would have to wait
-- amend   DETAILS                replaces the claim's details; 1 or ABSENT
-- renew                          extends the claim, or ABSENT
-- release                        removes the claim and grants the next; 1 or ABSENT
-- evict                          the same, and sends "ID gone" to the claim's client
--
-- A placed claim is answered by its sequence if it is granted, and otherwise by {sequence, milliseconds until
-- a claim ahead may expire}. A new claim directly behind an exclusive one of the caller's has that one's sequence
-- as a third number. A waiter that gets its grant is sent "ID SEQUENCE", and before that "ID ask" if it must confirm it.
--
-- From its second claim on, a lock has a field per claim, named by the id. Waiters form a list through the
-- fields `prev:ID` and `next:ID`, and `state` is JSON:
--   first, last  the ends of that list; links that point beyond them mean nothing
--   held         how many claims are granted
--   limits       how many granted claims have each limit
--   due          no claim expires before this
--   ends         no claim expires after this
--   ask_until    set when a claim has expired: grants before this are to be confirmed

-- The queues that this batch has opened, by key, and those whose key has been made to last. Each `state` is
-- written once, at the end.
local opened, extended = {}, {}

local function is_lone(state)
  return string.byte(state) ~= 123
end

local function count_holder(queue, limit, change)
  local holders = (queue.limits[limit] or 0) + change
  queue.limits[limit] = holders > 0 and holders or nil
  queue.held = queue.held + change
end

-- The grant rule, for a claim that has only holders ahead. The limit 0 tolerates any number.
local function admits(queue, limit)
  for other in pairs(queue.limits) do
    if other ~= '0' and queue.held >= tonumber(other) then
      return false
    end
  end
  return limit == '0' or queue.held < tonumber(limit)
end

-- A claim, and its neighbours if it waits.
local function find(key, id)
  return unpack(call('HMGET', key, id, 'prev:' .. id, 'next:' .. id))
end

local function unlink(key, queue, id, before, after)
  before, after = id ~= queue.first and before or nil, id ~= queue.last and after or nil
  call('HDEL', key, 'prev:' .. id, 'next:' .. id)
  if before and after then
    call('HSET', key, 'next:' .. before, after, 'prev:' .. after, before)
  end
  queue.first = before and queue.first or after
  queue.last = after and queue.last or before
end

local function advance(key, queue)
  while queue.first and admits(queue, '0') do
    local id = queue.first
    local claim, before, after = find(key, id)
    if claim then
      local _, number, limit, owner = parse(claim)
      if not admits(queue, limit) then
        return
      end
      count_holder(queue, limit, 1)
      -- The claim that expired may have been renewed on a server that this one has replaced. The waiter finds that
      -- out by asking, as it does with each renewal.
      if now < (queue.ask_until or 0) then
        wake(owner, id .. ' ask')
      end
      wake(owner, id .. ' ' .. number)
    end
    unlink(key, queue, id, before, after)
  end
end

-- Removes every expired claim at once. Live claims renew well ahead, so this is seldom due.
local function sweep(key, queue)
  local flat, fields = call('HGETALL', key), {}
  for index = 1, #flat, 2 do
    fields[flat[index]] = flat[index + 1]
  end
  queue.held, queue.limits, queue.due = 0, {}, queue.ends
  for id, claim in pairs(fields) do
    if #id == 32 then
      local ends, _, limit = parse(claim)
      local waits = fields['prev:' .. id]
      if ends > now then
        queue.due = math.min(queue.due, ends)
        if not waits then
          count_holder(queue, limit, 1)
        end
      else
        call('HDEL', key, id)
        queue.ask_until = queue.ends
        if waits then
          local _, before, after = find(key, id)
          unlink(key, queue, id, before, after)
        end
      end
    end
  end
  advance(key, queue)
end

-- The queue, with no expired claim in it. The key is never deleted and made anew: on a cluster slot that is
-- moving, the second half of that would fail.
local function open(key, state)
  local queue
  if is_lone(state) then
    local claim = string.sub(state, 34)
    local ends, _, limit = parse(claim)
    queue = { held = 1, limits = { [limit] = 1 }, due = ends, ends = ends }
    call('HSET', key, string.sub(state, 1, 32), claim)
  else
    queue = cjson.decode(state)
  end
  -- This fails on a summary of another form, before anything is decided or written by it.
  -- A number that cjson cannot write back would fail the whole batch.
  local size = queue.held + math.abs(queue.due) + math.abs(queue.ends) + math.abs(queue.ask_until or 0)
  for _, holders in pairs(queue.limits) do
    size = size + math.abs(holders)
  end
  assert(queue.held >= 0 and next(queue.limits) and size < 2 ^ 53)
  if queue.due <= horizon then
    sweep(key, queue)
  end
  opened[key] = queue
  return queue
end

-- A full server lets a script write on only after a write that takes no memory, so this comes before the others.
local function extend(key, queue)
  if extended[key] ~= queue.ends then
    keep(key, digits(queue.ends))
    extended[key] = queue.ends
  end
end

-- Writes a claim whose lease starts now, with any further fields and their values.
local function store(key, queue, id, claim, ...)
  queue.due, queue.ends = math.min(queue.due, expiry), math.max(queue.ends, expiry)
  extend(key, queue)
  call('HSET', key, id, claim, ...)
end

-- How long a waiter need not ask again. While no claim ends, it must not ask without a pause.
local function quiet_time(queue)
  return math.max(queue.due - now, record and 0 or 100)
end

local function renew_queued(key, queue, id, claim, waits)
  local _, number = parse(claim)
  store(key, queue, id, renewed(claim))
  return waits and { tonumber(number), quiet_time(queue) } or tonumber(number)
end

-- The claim of a queue that has one holder and no waiter.
local function sole_claim(key)
  local fields = call('HGETALL', key)
  for index = 1, #fields, 2 do
    if #fields[index] == 32 then
      return fields[index + 1]
    end
  end
end

local function place(key, id, expected, limit, details, may_wait)
  if not sequence then
    reserve()
  end
  if version ~= expected then
    return STALE
  end
  local claim, queue = new_claim(limit, details), opened[key]
  if not queue and call('HSETNX', key, 'state', id .. ' ' .. claim) == 1 then
    index_lock(key)
    return sequence
  end

  queue = queue or open(key, call('HGET', key, 'state'))
  -- An earlier release may have made the key, and the lock is now left without an expiry.
  index_lock(key)
  local last = queue.last
  local known, waits, ahead = unpack(call('HMGET', key, id, 'prev:' .. id, last or id))
  if known then
    return renew_queued(key, queue, id, known, waits)
  elseif not queue.first and admits(queue, limit) then
    count_holder(queue, limit, 1)
    store(key, queue, id, claim)
    return sequence
  elseif not may_wait then
    return ABSENT
  elseif last then
    store(key, queue, id, claim, 'prev:' .. id, last, 'next:' .. last, id)
  else
    ahead = queue.limits['1'] and sole_claim(key)
    store(key, queue, id, claim, 'prev:' .. id, '')
  end
  queue.first, queue.last = queue.first or id, id
  local own, owner = string.match(ahead or '', '^%d+ (%d+) 1 (%S+)')
  return { sequence, quiet_time(queue), owner == address and tonumber(own) or nil }
end

-- The lock's queue; or else the state of a lone claim, which is empty for a free lock.
local function look_up(key)
  if opened[key] then
    return opened[key]
  end
  local state = call('HGET', key, 'state') or ''
  return not is_lone(state) and open(key, state), state
end

-- Returns the claim's address, if it was there.
local function remove(key, id)
  local queue, state = look_up(key)
  if not queue then
    if string.sub(state, 1, 32) ~= id then
      return nil
    end
    delete_lock(key)
    return (select(4, parse(string.sub(state, 34))))
  end
  local claim, before, after = find(key, id)
  if claim then
    local _, _, limit, owner = parse(claim)
    call('HDEL', key, id)
    -- That was a write that takes no memory, and the key lasts long enough.
    extended[key] = extended[key] or queue.ends
    if before then
      unlink(key, queue, id, before, after)
    else
      count_holder(queue, limit, -1)
    end
    advance(key, queue)
    return owner
  end
end

local actions = { try = place }

function actions.acquire(key, id, expected, limit, details)
  return place(key, id, expected, limit, details, true)
end

-- The key of a lone claim has no expiry to move.
local function write_nothing(key)
  call('HDEL', key, '')
end

function actions.renew(key, id)
  local queue, state = look_up(key)
  if not queue then
    return renew_lone(key, id, state, write_nothing)
  end
  local claim, waits = find(key, id)
  return claim and renew_queued(key, queue, id, claim, waits) or ABSENT
end

function actions.amend(key, id, details)
  local queue, state = look_up(key)
  if not queue then
    return amend_lone(key, id, state, details)
  end
  local claim = find(key, id)
  return claim and call('HSET', key, id, amended(claim, details)) and 1 or ABSENT
end

function actions.release(key, id)
  return remove(key, id) and 1 or ABSENT
end

function actions.evict(key, id)
  local owner = remove(key, id)
  if owner then
    wake(owner, id .. ' gone')
  end
  return owner and 1 or ABSENT
end

run(actions, { acquire = 3, try = 3, amend = 1 })
for key, queue in pairs(opened) do
  if queue.held == 0 and not queue.first then
    delete_lock(key)
  else
    local is_late = extended[key] ~= queue.ends
    extend(key, queue)
    call('HSET', key, 'state', cjson.encode(queue))
    -- A key that had to be given an expiry may have expired during this script, and have been made anew just now.
    if is_late then
      keep(key, digits(queue.ends))
    end
  end
end
return answers
