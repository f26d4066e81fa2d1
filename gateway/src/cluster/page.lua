-- One page of a ledger, as its next cursor and its entries. What no replica could have written is removed.
-- KEYS: the ledger. ARGV: the cursor, the largest record.
local page = redis.call("HSCAN", KEYS[1], ARGV[1], "COUNT", 200)
local entries = {}
for at = 1, #page[2], 2 do
  local field, value = page[2][at], page[2][at + 1]
  if #field > 64 or #value > tonumber(ARGV[2]) then
    redis.call("HDEL", KEYS[1], field)
  else
    entries[#entries + 1] = { field, value }
  end
end
return { page[1], entries }
