-- Fills one replica's orders from token buckets. A bucket is a hash of its `level`, the time `at` which it had that,
-- and for each replica with a lease, its stock and when that is forgotten. Times are microseconds on this server.
-- KEYS: the buckets. ARGV: the replica, how long a stock is counted, and seven numbers for each bucket.
local time = redis.call("TIME")
local now, replica, counted_for = time[1] * 1e6 + time[2], ARGV[1], tonumber(ARGV[2])

-- How many other replicas hold a lease, and their stock in all.
local function others(key)
  local fields, holders, stock = redis.call("HGETALL", key), 0, 0
  for at = 1, #fields, 2 do
    local held, forgotten = string.match(fields[at + 1], "^(%d+) (%d+)$")
    if held and (fields[at] == replica or tonumber(forgotten) < now) then
      redis.call("HDEL", key, fields[at])
    elseif held then
      holders, stock = holders + 1, stock + held
    end
  end
  return holders, stock
end

local function fill(key, count, per, budget, need, held, wish, returned)
  local level, at = unpack(redis.call("HMGET", key, "level", "at"))
  local refill = math.max(0, now - (tonumber(at) or now)) * count / per
  level = math.max(0, math.min(count, (tonumber(level) or count) + refill + returned))
  local holders, stock = others(key)
  local share = math.min(math.ceil(budget / (holders + 1)), budget - stock)
  local asked = need + math.max(0, math.min(wish, share) - held)
  local tokens = math.min(asked, math.floor(level))
  level = level - tokens
  redis.call("HSET", key, "level", level, "at", now)
  if wish > 0 then
    redis.call("HSET", key, replica, string.format("%.0f %.0f", held + math.max(0, tokens - need), now + counted_for))
  end
  redis.call("PEXPIRE", key, string.format("%.0f", (per + counted_for) / 1000))
  return { tokens, tokens < asked and 1 or 0, math.ceil(math.max(0, 1 - level) * per / count) }
end

local supplies = {}
for index, key in ipairs(KEYS) do
  local numbers = {}
  for at = 1, 7 do
    numbers[at] = tonumber(ARGV[2 + 7 * (index - 1) + at])
  end
  supplies[index] = fill(key, unpack(numbers))
end
return supplies
