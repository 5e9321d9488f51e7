-- The compare-and-set behind every write to a decision: if all the guards hold, run all the
-- commands. The first guard is the record's version. keys.py has the map of keys.
--
-- ARGV: the number of guards; each guard as its expected reply and a command; then the commands.
-- An expected reply of <N is met by any number below N, and by no reply.
-- A command is its length followed by its words. Returns 1 if it wrote, and 0 if not.
local at = 2

-- A queue is a list that workers pop from the right, which is its front. Places count from there.
-- Two of a message's headers never fall from front to back:
--   turn   An agent's messages are two turns apart, so agents alternate however much each sends.
--   stamp  When it was sent, or the stamp of the message that it was put before. The sweeper takes
--          any job for lost whose stamp is below the front's.
-- A message has no turn yet if it found the queue empty, or a released client sent it.
local function message_at(queue, place)
  return redis.call('LINDEX', queue, -place)
end

local function turn_of(message)
  return tonumber(string.match(message, '"turn":(%-?%d+)') or '') or math.huge
end

local function stamp_of(message)
  return string.match(message, '"stamp":([%d.]+)')
end

local function headers(stamp, turn)
  return '"stamp":' .. stamp .. (turn and string.format(',"turn":%d', turn) or '')
end

-- The first place that has a later turn. The back must be known to have one.
local function place_after(queue, turn)
  local low, high = 1, redis.call('LLEN', queue)
  while low < high do
    local middle = math.floor((low + high) / 2)
    if turn_of(message_at(queue, middle)) > turn then
      high = middle
    else
      low = middle + 1
    end
  end
  return low
end

-- Gives the first message without a turn the next one, so that newer ones cannot pass it for ever.
local function admit(queue, turns)
  local place, turn = place_after(queue, 2 ^ 50), 0
  if place > 1 then
    turn = turn_of(message_at(queue, place - 1)) + 1
  else
    redis.call('DEL', turns)
    redis.call('ZADD', turns, turn, '')
  end
  local message = string.gsub(message_at(queue, place), '"stamp":[%d.]+', function(found)
    return headers(stamp_of(found), turn)
  end, 1)
  redis.call('LSET', queue, -place, message)
end

-- `turns` has each taker's last turn, and under '' the last that went to one with nothing waiting.
-- Such a taker goes before the front, unless that has been passed once or came the same way.
local function next_turn(turns, taker, front)
  local turn = (tonumber(redis.call('ZSCORE', turns, taker)) or -math.huge) + 2
  if turn < front then
    local latest = tonumber(redis.call('ZSCORE', turns, '')) or -math.huge
    turn = latest < front - 1 and front - 1 or front + 1
    redis.call('ZREMRANGEBYSCORE', turns, '-inf', front - 3)
    redis.call('ZADD', turns, math.max(latest, turn), '')
  end
  redis.call('ZADD', turns, turn, taker)
  return turn
end

-- LINSERT searches from the back, so near the front it is cheaper to push those ahead again.
local function insert(queue, place, message)
  if place > math.min(4000, 64 + redis.call('LLEN', queue) / 50) then
    return redis.call('LINSERT', queue, 'AFTER', message_at(queue, place), message)
  end
  local ahead = place > 1 and redis.call('LRANGE', queue, 1 - place, -1) or {}
  redis.call('LTRIM', queue, 0, -place)
  redis.call('RPUSH', queue, message, unpack(ahead))
end

-- SEND queue turns taker index member message: enqueue at the taker's next turn, or at the front
-- if there is no taker, and note the stamp in the index.
local function send(_, queue, turns, taker, index, member, message)
  local back, turn, place, stamp = redis.call('LINDEX', queue, 0)
  if back and turn_of(back) == math.huge then
    admit(queue, turns)
    back = redis.call('LINDEX', queue, 0)
  end
  local front = back and turn_of(message_at(queue, 1))
  if front and front < math.huge then
    turn = taker == '' and front or next_turn(turns, taker, front)
    place = taker == '' and 1 or turn_of(back) > turn and place_after(queue, turn)
    stamp = place and stamp_of(message_at(queue, place))
  end
  if not stamp then
    local time = redis.call('TIME')
    stamp, place = time[1] .. '.' .. string.sub('00000' .. time[2], -6), nil
  end
  message = string.gsub(message, '"stamp":"NOW"', headers(stamp, turn), 1)
  redis.call('ZADD', index, stamp, member)
  if place then
    return insert(queue, place, message)
  end
  return redis.call('LPUSH', queue, message)
end

-- COUNT sums decision agent record lines coming: bring the sums in line with the bytes that a
-- decision takes, for shares.py. A record of 0 gives all of them back.
local function count(_, sums, key, agent, record, lines, coming)
  local was = redis.call('HMGET', key, 'size', 'coming', 'trail')
  local trail = (was[3] or 0) + lines
  local size = record == '0' and 0 or record + trail + coming
  redis.call('HSET', key, 'size', size, 'coming', coming, 'trail', trail)
  redis.call('ZINCRBY', sums, size - (was[1] or 0), agent)
  redis.call('ZINCRBY', sums, size - (was[1] or 0), 'all')
  redis.call('ZINCRBY', sums, coming - (was[2] or 0), 'coming')
  return redis.call('ZREMRANGEBYSCORE', sums, '-inf', 0)
end

-- ENTER run id entry [step]: put a decision's entry into its run, for runs.py, or with '' take it
-- out. A step of 0 leaves the run's version as it is.
local function enter(_, run, id, entry, step)
  local grows = #entry - redis.call('HSTRLEN', run, id)
  if entry == '' then
    redis.call('HDEL', run, id)
  else
    redis.call('HSET', run, id, entry)
  end
  redis.call('HINCRBY', run, 'version', step or 1)
  return redis.call('HINCRBY', run, 'bytes', grows) > 0 or redis.call('DEL', run)
end

-- IF decision version count: skip the next commands unless the record has that version. '' stands
-- for no record, and * for any.
local function only_if(_, key, version, count)
  local found = redis.call('HGET', key, 'version') or ''
  if found ~= version and (version ~= '*' or found == '') then
    for _ = 1, tonumber(count) do
      at = at + 1 + tonumber(ARGV[at])
    end
  end
end

-- TOUCH decision later id: note a write to an ended decision, whose wait for the archive restarts.
local function touch(_, key, later, id)
  local time = redis.call('TIME')
  local now = string.format('%d.%06d', time[1], time[2])
  redis.call('HSET', key, 'written', now)
  return redis.call('ZADD', later, 'XX', now, id)
end

-- MARK state mark set... and UNMARK, for archive/marks.py. With a state, they keep its count.
local function mark(_, state, member, ...)
  local room
  for level, set in ipairs({...}) do
    if redis.call('SISMEMBER', set, member) == 1 then
      return
    end
    room = room or (level == select('#', ...) or redis.call('SCARD', set) < 512) and set
  end
  redis.call('SADD', room, member)
  return state == '' or redis.call('HINCRBY', state, 'held', 1)
end

local function unmark(_, state, member, ...)
  for _, set in ipairs({...}) do
    if redis.call('SREM', set, member) == 1 then
      return state == '' or redis.call('HINCRBY', state, 'held', -1)
    end
  end
end

-- BIND state name writes: rely on that database having had so many writes, at least.
local function bind(_, state, name, writes)
  writes = math.max(writes, redis.call('HGET', state, 'writes') or 0)
  return redis.call('HSET', state, 'name', name, 'writes', writes)
end

-- RELEASE key holder: delete a string, unless it has passed to another.
local function release(_, key, holder)
  return redis.call('GET', key) == holder and redis.call('DEL', key)
end

-- TRANSFER from score to at: move a zset's members with that score into another, for twins.py.
local function transfer(_, from, score, to, at)
  for _, member in ipairs(redis.call('ZRANGEBYSCORE', from, score, score)) do
    redis.call('ZADD', to, 'NX', at, member)
  end
  return redis.call('ZREMRANGEBYSCORE', from, score, score)
end

-- A user who may not publish has still saved. Those who wait then look for themselves.
local own = {
  SEND = send, COUNT = count, ENTER = enter, PUBLISH = redis.pcall, TRANSFER = transfer,
  IF = only_if, TOUCH = touch, MARK = mark, UNMARK = unmark, BIND = bind, RELEASE = release,
}

local function run()
  local first, last = at + 1, at + tonumber(ARGV[at])
  at = last + 1
  return (own[ARGV[first]] or redis.call)(unpack(ARGV, first, last))
end

for _ = 1, tonumber(ARGV[1]) do
  local expected = ARGV[at]
  at = at + 1
  local reply, bound = run() or '', string.match(expected, '^<(%d+)$')
  if not (bound and (tonumber(reply) or 0) < tonumber(bound) or tostring(reply) == expected) then
    return 0
  end
end

while at <= #ARGV do
  run()
end
return 1
