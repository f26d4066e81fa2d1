-- Fills one replica's orders from token buckets. A bucket is a hash of its `level`, what it has lately given out as
-- `spent`, the time `at` which it had those, and for each replica with a lease, its stock and when that is forgotten.
-- Times are microseconds on this server. policy/src/lease.rs has the reasoning, and its tests a model of this script.
-- KEYS: the buckets. ARGV: the replica, when a stock and a brief one are reviewed, and eight numbers for each bucket.
local time = redis.call("TIME")
local now, replica, review, brief = time[1] * 1e6 + time[2], ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3])

-- How many other replicas hold a lease, their stock in all, and this one's.
local function leases(key)
  local fields, holders, stock, own = redis.call("HGETALL", key), 0, 0, 0
  for at = 1, #fields, 2 do
    local held, forgotten = string.match(fields[at + 1], "^(%d+) (%d+)$")
    local counts = held and tonumber(forgotten) >= now
    if counts and fields[at] ~= replica then
      holders, stock = holders + 1, stock + held
    elseif held then
      own = counts and tonumber(held) or own
      redis.call("HDEL", key, fields[at])
    end
  end
  return holders, stock, own
end

local function fill(key, count, per, budget, need, held, wish, rush, returned)
  local level, spent, at = unpack(redis.call("HMGET", key, "level", "spent", "at"))
  local elapsed, holders, stock, own = math.max(0, now - (tonumber(at) or now)), leases(key)
  local room = count - math.max(0, stock + own - budget)
  level = math.min(room, (tonumber(level) or count) + elapsed * count / per)
  level = math.max(0, math.min(count, level + returned))
  spent = math.max(0, (tonumber(spent) or 0) * math.exp(-elapsed / review) - returned)

  local function share_of(all)
    return math.max(0, math.min(math.ceil(all / (holders + 1)), all - stock))
  end
  local widened = math.max(budget, math.floor(math.min(spent / 12, count / 2, count * brief / per)))
  local target = math.max(math.min(wish, share_of(budget)), math.min(rush, share_of(widened)))
  local extra = math.max(target, held) > share_of(budget) and widened - budget or 0
  local asked = need + math.max(0, target - held)
  local tokens = math.min(asked, math.floor(level))
  level = level - tokens

  redis.call("HSET", key, "level", level, "spent", spent + tokens, "at", now)
  if wish + rush > 0 then
    local forgotten = now + 3 * (extra > 0 and brief or review)
    redis.call("HSET", key, replica, string.format("%.0f %.0f", held + math.max(0, tokens - need), forgotten))
  end
  redis.call("PEXPIRE", key, string.format("%.0f", (per + 3 * review) / 1000))
  return { tokens, tokens < asked and 1 or 0, math.ceil(math.max(0, 1 - level) * per / count), extra }
end

local supplies = {}
for index, key in ipairs(KEYS) do
  local numbers = {}
  for at = 1, 8 do
    numbers[at] = tonumber(ARGV[3 + 8 * (index - 1) + at])
  end
  supplies[index] = fill(key, unpack(numbers))
end
return supplies
