-- The actions on a queue of claims. It follows batch.lua, which describes the keys and arguments.
--
-- acquire VERSION LIMIT DETAILS  places the claim, or renews it if it is there; STALE for another record
-- try     VERSION LIMIT DETAILS  the same, but ABSENT where the claim would have to wait
-- renew                          extends the claim, or ABSENT
-- release                        removes the claim and grants the next; 1 or ABSENT
--
-- A placed claim is answered by its sequence if it is granted, and otherwise by {sequence, milliseconds until
-- a claim ahead may expire}. A waiter that gets its grant is sent "ID SEQUENCE".
--
-- From its second claim on, a lock has a field per claim, named by the id. Waiters form a list through the
-- fields `prev:ID` and `next:ID`, and `state` is JSON:
--   first, last  the ends of that list; links that point beyond them mean nothing
--   held         how many claims are granted
--   limits       how many granted claims have each limit
--   due          no claim expires before this
--   ends         no claim expires after this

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
      wake(owner, id .. ' ' .. digits(number))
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
  if queue.due <= now then
    sweep(key, queue)
  end
  return queue
end

-- A full server lets a script write on only after a write that takes no memory: a delete, or else an expiry.
local function close(key, queue, has_deleted)
  if queue.held == 0 and not queue.first then
    return call('DEL', key)
  elseif not has_deleted then
    call('PEXPIREAT', key, digits(queue.ends))
  end
  call('HSET', key, 'state', cjson.encode(queue))
end

-- Closes the queue and writes a claim whose lease starts now, with any further fields and their values.
local function store(key, queue, id, claim, waits, ...)
  queue.due, queue.ends = math.min(queue.due, expiry), math.max(queue.ends, expiry)
  call('PEXPIREAT', key, digits(queue.ends))
  call('HSET', key, id, claim, 'state', cjson.encode(queue), ...)
  local _, number = parse(claim)
  return waits and { number, math.max(queue.due - now, 0) } or number
end

local function place(key, id, expected, limit, details, may_wait)
  if not sequence then
    reserve()
  end
  if version ~= expected then
    return STALE
  end
  local claim = new_claim(limit, details)
  if call('HSETNX', key, 'state', id .. ' ' .. claim) == 1 then
    call('PEXPIREAT', key, expiry_text)
    return sequence
  end

  local queue = open(key, call('HGET', key, 'state'))
  local known, waits = find(key, id)
  if known then
    return store(key, queue, id, renewed(known), waits)
  elseif not queue.first and admits(queue, limit) then
    count_holder(queue, limit, 1)
    return store(key, queue, id, claim, false)
  elseif not may_wait then
    close(key, queue)
    return ABSENT
  end
  local last = queue.last
  queue.first, queue.last = queue.first or id, id
  if last then
    return store(key, queue, id, claim, true, 'prev:' .. id, last, 'next:' .. last, id)
  end
  return store(key, queue, id, claim, true, 'prev:' .. id, '')
end

local actions = { try = place }

function actions.acquire(key, id, expected, limit, details)
  return place(key, id, expected, limit, details, true)
end

function actions.renew(key, id)
  local state = call('HGET', key, 'state')
  if not state then
    return ABSENT
  elseif is_lone(state) then
    return renew_lone(key, id, state)
  end
  local queue = open(key, state)
  local claim, waits = find(key, id)
  if claim then
    return store(key, queue, id, renewed(claim), waits)
  end
  close(key, queue)
  return ABSENT
end

function actions.release(key, id)
  local state = call('HGET', key, 'state')
  if not state then
    return ABSENT
  elseif is_lone(state) then
    return string.sub(state, 1, 32) == id and call('DEL', key) or ABSENT
  end
  local queue = open(key, state)
  local claim, before, after = find(key, id)
  if claim then
    call('HDEL', key, id)
    if before then
      unlink(key, queue, id, before, after)
    else
      local _, _, limit = parse(claim)
      count_holder(queue, limit, -1)
    end
    advance(key, queue)
  end
  close(key, queue, claim)
  return claim and 1 or ABSENT
end

return run(actions, { acquire = 3, try = 3 })
