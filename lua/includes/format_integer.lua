-- Returns a number as Redis expects it, with no exponent.
local function format_integer(number)
  return string.format('%.0f', number)
end
