-- Adds to faults' counts of hits, and returns them. A count that was lost starts again from what was last heard.
-- KEYS: the counts. ARGV: for each, what was last heard, and the hits since.
local totals = {}
for index, key in ipairs(KEYS) do
  local stored = tonumber(redis.call("GET", key)) or 0
  totals[index] = math.max(stored, tonumber(ARGV[2 * index - 1])) + ARGV[2 * index]
  if totals[index] > stored then
    redis.call("SET", key, string.format("%.0f", totals[index]), "EX", 25 * 3600)
  end
end
return totals
