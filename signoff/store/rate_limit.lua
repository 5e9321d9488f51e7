-- How many more calls fit through a rate limit right now. With ARGV[1] set, one of them is taken.
--
-- KEYS: the flag that shuts its gate; the count of calls since the gate opened again; then one
-- sorted set of recent calls for each window.
-- ARGV: a unique name for the call or ''; milliseconds for which to shut the gate first, or 0;
-- then each window's count and milliseconds.
local shut, ramp, call, hold = KEYS[1], KEYS[2], ARGV[1], tonumber(ARGV[2])
local RAMP, DOUBLING = 6000, 500

if hold > math.max(0, redis.call('PTTL', shut)) then
  redis.call('SET', shut, 1, 'PX', hold)
  redis.call('SET', ramp, 0, 'PX', hold + RAMP)
end
if redis.call('EXISTS', shut) == 1 then
  return 0
end

-- A gate opens to one call, then two, then four, so that all who waited do not meet the next 429.
local room, left = 1000000, redis.call('PTTL', ramp)
if left > 0 then
  room = math.floor(2 ^ (math.max(0, RAMP - left) / DOUBLING)) - tonumber(redis.call('GET', ramp))
end

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
for i = 3, #KEYS do
  redis.call('ZREMRANGEBYSCORE', KEYS[i], '-inf', now - ARGV[2 * i - 2])
  room = math.min(room, ARGV[2 * i - 3] - redis.call('ZCARD', KEYS[i]))
end

if room > 0 and call ~= '' then
  if left > 0 then
    redis.call('INCR', ramp)
  end
  for i = 3, #KEYS do
    redis.call('ZADD', KEYS[i], now, call)
    redis.call('PEXPIRE', KEYS[i], ARGV[2 * i - 2])
  end
end
return math.max(room, 0)
