-- wrk's script: sends the prepared requests in turn, each under a new id, and checks every reply.
-- luacheck: globals setup init request response done wrong example

---@type string[][] each request, cut at the places where its id goes
local templates = {}
local sent, status_wanted, text_wanted, least_bytes, first_id = 0, 0, "", 0, 0
local thread ---@type table
wrong, example = 0, ""

---@param only table
function setup(only)
  thread = only
end

---@param args string[] the file of requests, the status, a text, the least length and the first id
function init(args)
  for raw in assert(io.open(args[1], "rb")):read("*a"):gmatch("([^\1]+)\1") do
    local parts = {}
    for part in (raw .. "\2"):gmatch("([^\2]*)\2") do
      parts[#parts + 1] = part
    end
    templates[#templates + 1] = parts
  end
  status_wanted, text_wanted, least_bytes, first_id = tonumber(args[2]), args[3], tonumber(args[4]), tonumber(args[5])
end

---@return string
function request()
  sent = sent + 1
  return table.concat(templates[sent % #templates + 1], tostring(first_id + sent))
end

---@param status integer
---@param body string
function response(status, _, body)
  if status ~= status_wanted or #body < least_bytes or not body:find(text_wanted, -2000, true) then
    wrong, example = wrong + 1, status .. " " .. body:sub(1, 400)
  end
end

---@param summary table
---@param latency table
function done(summary, latency)
  local errors = summary.errors
  local failed = thread:get("wrong") + errors.connect + errors.read + errors.write + errors.timeout
  local figures = { summary.requests, summary.duration, latency:percentile(50), latency:percentile(99), failed }
  print("RESULT " .. table.concat(figures, " ") .. "\n" .. thread:get("example"))
end
