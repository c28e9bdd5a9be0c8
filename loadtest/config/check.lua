-- Makes wrk count right and wrong answers.
-- Arguments: a file with the expected body and, for a POST, a file with the body to send.
-- wrk calls these functions, and reads the counters, by name.
-- luacheck: globals wrk setup init response done right wrong example

local function read(path)
   local file = assert(io.open(path, "rb"))
   local content = file:read("*a")
   file:close()
   return content
end

local threads = {}
local expected

function setup(thread)
   table.insert(threads, thread)
end

function init(args)
   right, wrong, example = 0, 0, ""
   expected = read(args[1])
   if args[2] then
      wrk.method = "POST"
      wrk.body = read(args[2])
      wrk.headers["Content-Type"] = wrk.headers["Content-Type"] or "application/octet-stream"
   end
end

-- Lua keeps one copy of equal strings, so a right body costs one comparison and no allocation.
function response(status, _, body)
   if status == 200 and body == expected then
      right = right + 1
   else
      wrong = wrong + 1
      example = string.format("status %d with %d bytes", status, #(body or ""))
   end
end

function done(summary)
   local thread, errors = threads[1], summary.errors
   io.write(string.format(
      '{"right":%d,"wrong":%d,"example":"%s","unanswered":%d,"microseconds":%d}\n',
      thread:get("right"), thread:get("wrong"), thread:get("example"),
      errors.connect + errors.read + errors.write + errors.timeout, summary.duration))
end
