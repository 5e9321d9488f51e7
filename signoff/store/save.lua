-- The compare-and-set behind every write to a decision: if all the guards hold, run all the
-- commands. The first guard is the record's version. keys.py has the map of keys.
--
-- ARGV: the number of guards; each guard as its expected reply and a command; then the commands.
-- An expected reply of <N is met by any number below N.
-- A command is its length followed by its words. Returns 1 if it wrote, and 0 if not.
local at = 2

-- SEND queue index member message: enqueue, stamped with this very moment. Stamps must rise along
-- a queue, or the sweeper would take a message that is only waiting its turn for a lost one.
local function send(_, queue, index, member, message)
  local time = redis.call('TIME')
  local stamp = time[1] .. '.' .. string.sub('00000' .. time[2], -6)
  redis.call('ZADD', index, stamp, member)
  return redis.call('LPUSH', queue, (string.gsub(message, '"NOW"', stamp, 1)))
end

local function run()
  local first, last = at + 1, at + tonumber(ARGV[at])
  at = last + 1
  return (ARGV[first] == 'SEND' and send or redis.call)(unpack(ARGV, first, last))
end

for _ = 1, tonumber(ARGV[1]) do
  local expected = ARGV[at]
  at = at + 1
  local reply, bound = run() or '', string.match(expected, '^<(%d+)$')
  if not (bound and reply < tonumber(bound) or tostring(reply) == expected) then
    return 0
  end
end

while at <= #ARGV do
  run()
end
return 1
