-- Returns a table that maps any integer to its text. Formatting a number is slow, and a call repeats few of them.
local function create_integer_cache()
  return setmetatable({}, {__index = function(cache, number)
    cache[number] = string.format('%.0f', number)
    return cache[number]
  end})
end
