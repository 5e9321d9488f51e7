-- How many more calls fit through a rate limit right now. With ARGV[1] set, one of them is taken.
--
-- KEYS: the flag that shuts the rate limit, then one sorted set of recent calls for each window.
-- ARGV: a unique name for the call or '', then each window's count and milliseconds.
if redis.call('EXISTS', KEYS[1]) == 1 then
  return 0
end

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local room = 1000000
for i = 2, #KEYS do
  redis.call('ZREMRANGEBYSCORE', KEYS[i], '-inf', now - ARGV[2 * i - 1])
  room = math.min(room, ARGV[2 * i - 2] - redis.call('ZCARD', KEYS[i]))
end

if room > 0 and ARGV[1] ~= '' then
  for i = 2, #KEYS do
    redis.call('ZADD', KEYS[i], now, ARGV[1])
    redis.call('PEXPIRE', KEYS[i], ARGV[2 * i - 1])
  end
end
return math.max(room, 0)
