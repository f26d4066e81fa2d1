-- Ends a turn, unless it has run out and another has begun. KEYS: the lock. ARGV: its holder.
if redis.call("GET", KEYS[1]) == ARGV[1] then
  redis.call("DEL", KEYS[1])
end
