-- All that a round needs when nothing has changed: the time, each ledger's version, and new session events.
-- KEYS: the stream of events, then the ledgers. ARGV: the last event seen, the largest record, the version's field.
local time = redis.call("TIME")
local versions, events = {}, {}
for at = 2, #KEYS do
  versions[at - 1] = string.sub(redis.call("HGET", KEYS[at], ARGV[3]) or "", 1, 32)
end
local streams = redis.call("XREAD", "COUNT", 128, "STREAMS", KEYS[1], ARGV[1])
for at, entry in ipairs(streams and streams[1][2] or {}) do
  events[at] = { entry[1], string.sub(entry[2][2], 1, tonumber(ARGV[2])) }
end
return { time[1] * 1000 + math.floor(time[2] / 1000), versions, events }
